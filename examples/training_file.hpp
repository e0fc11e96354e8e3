// Reads a JSON Lines file of conversations, of prompts with completions, or of texts, as tokens to train on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/text.hpp"

namespace example {

enum class TooLong : std::uint8_t { error, skip, truncate };

class TrainingFile {
 public:
  using Example = samegrad::text::Example;

  /// Throws with the numbers of the bad lines.
  TrainingFile(const std::filesystem::path& path, const samegrad::text::Tokenizer& tokenizer, std::size_t max_length,
               TooLong too_long)
      : tokenizer_(tokenizer) {
    std::ifstream file(path, std::ios::binary);
    std::string problems;
    int bad = 0;
    int number = 0;
    for (std::string line; bad < 10 && std::getline(file, line);) {
      ++number;
      if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) {
        throw samegrad::Error(path.string() + " is UTF-16; save it as UTF-8");
      }
      if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      try {
        add(read(parse(line)), max_length, too_long);
      } catch (const samegrad::Error& error) {
        problems += "\n" + path.string() + ":" + std::to_string(number) + ": " + error.what();
        ++bad;
      }
    }
    if (file.bad() || !file.is_open()) throw samegrad::Error("cannot read " + path.string());
    if (bad > 0)
      throw samegrad::Error((bad < 10 ? "these lines are bad:" : "these are the first bad lines:") + problems);
    if (examples.empty()) throw samegrad::Error(path.string() + " has nothing to train on");
  }

  std::vector<Example> examples;
  int skipped = 0;
  int truncated = 0;

 private:
  using Json = nlohmann::ordered_json;
  using Messages = std::vector<samegrad::text::Message>;

  static Json parse(const std::string& line) {
    try {
      Json row = Json::parse(line, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
        return depth < 32 ? true : throw samegrad::Error("it nests over 32 levels deep");
      });
      if (row.is_object()) return row;
    } catch (const Json::exception& error) {
      const std::string message = error.what();
      const std::size_t column = message.find("column");
      throw samegrad::Error("each line must be one JSON object, in UTF-8; " +
                            message.substr(column < 80 ? column : 0, 160));
    }
    throw samegrad::Error("each line must be one JSON object, with no list round them");
  }

  static bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

  static std::string string_at(const Json& object, const char* key) {
    if (!has(object, key) || !object[key].is_string()) throw samegrad::Error(Json(key).dump() + " must be a string");
    return object[key];
  }

  /// A string is one message with that role.
  static void append(Messages& messages, const Json& row, const char* key, const char* role) {
    if (role != nullptr && row[key].is_string()) return messages.push_back({role, row[key]});
    if (!row[key].is_array()) throw samegrad::Error(Json(key).dump() + " must be a list of messages");
    for (Json fields : row[key]) {
      const std::string own = string_at(fields, "role");
      if (own != "system" && own != "user" && own != "assistant" && own != "tool") {
        throw samegrad::Error("a role must be system, user, assistant or tool, got " + fields["role"].dump());
      }
      const bool only_calls = has(fields, "tool_calls") && !has(fields, "content");
      messages.push_back({own, only_calls ? "" : string_at(fields, "content")});
      for (const auto& field : fields.items()) {
        if (field.key() != "role" && field.key() != "content" && !field.value().is_null()) {
          messages.back().fields[field.key()] = field.value();
        }
      }
    }
  }

  /// Leaves unlearnt the tokens that `example` shares with `prompt`.
  static Example after(const std::vector<std::int64_t>& prompt, Example example) {
    const auto& ids = example.input_ids;
    std::fill_n(example.labels.begin(),
                std::mismatch(ids.begin(), ids.end(), prompt.begin(), prompt.end()).first - ids.begin(), -100);
    return example;
  }

  Example plain(const std::string& prompt, const std::string& completion) const {
    if (completion.empty()) return {};
    const samegrad::text::EncodeOptions as_text{.split_special_tokens = true};
    std::vector<std::int64_t> ids = tokenizer_.encode(prompt + completion, as_text);
    const auto end = tokenizer_.eos_token_id();
    if (end && !ids.empty() && ids.back() != *end) ids.push_back(*end);
    return after(tokenizer_.encode(prompt, as_text), {ids, ids});
  }

  Example read(const Json& row) const {
    samegrad::text::ChatOptions options;
    if (has(row, "tools")) options.variables["tools"] = row["tools"];
    Messages messages;
    if (has(row, "messages")) {
      append(messages, row, "messages", nullptr);
      return tokenizer_.chat_example(messages, options);
    }
    if (!has(row, "prompt") || !has(row, "completion")) {
      if (has(row, "text")) return plain("", string_at(row, "text"));
      throw samegrad::Error(R"(it needs "messages", or "prompt" and "completion", or "text")");
    }
    if (!tokenizer_.has_chat_template()) return plain(string_at(row, "prompt"), string_at(row, "completion"));
    append(messages, row, "prompt", "user");
    const auto prompt = tokenizer_.encode_chat(messages, options);
    append(messages, row, "completion", "assistant");
    return after(prompt, tokenizer_.chat_example(messages, options));
  }

  void add(Example example, std::size_t max_length, TooLong too_long) {
    const auto teaches = [&] {
      return example.labels.size() > 1 && *std::max_element(example.labels.begin() + 1, example.labels.end()) >= 0;
    };
    if (!teaches()) throw samegrad::Error("it has no reply or text to learn");
    if (example.input_ids.size() > max_length) {
      if (too_long == TooLong::error) {
        throw samegrad::Error("it has " + std::to_string(example.input_ids.size()) + " tokens, over the limit of " +
                              std::to_string(max_length) +
                              "; raise --max-length, or choose --too-long skip or truncate");
      }
      example.input_ids.resize(max_length);
      example.labels.resize(max_length);
      if (too_long == TooLong::skip || !teaches()) {
        ++skipped;
        return;
      }
      ++truncated;
    }
    examples.push_back(std::move(example));
  }

  samegrad::text::Tokenizer tokenizer_;
};

}  // namespace example
