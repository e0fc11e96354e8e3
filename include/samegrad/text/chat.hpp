// Conversations as text and as tokens, through a model's chat template.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "samegrad/text/jinja/render.hpp"
#include "samegrad/text/pipeline.hpp"

namespace samegrad {
namespace text {

struct Message {
  std::string role;
  std::string content;
  /// An object of other fields that the template reads, such as `tool_calls`.
  nlohmann::ordered_json fields = {};
};

struct ChatOptions {
  /// Ends with the start of the assistant's turn.
  bool add_generation_prompt = false;
  /// An object of more variables for the template, such as `tools` or `enable_thinking`.
  nlohmann::ordered_json variables = {};
  /// In place of the model's own.
  std::string chat_template = {};
};

/// Tokens to train on. A label is its token, or -100 where that is not to be learnt.
struct Example {
  std::vector<std::int64_t> input_ids;
  std::vector<std::int64_t> labels;
};

}  // namespace text

namespace detail::tokens {

class Chat {
 public:
  using Messages = std::span<const samegrad::text::Message>;

  SG_DETAIL_OUTLINE Chat(const char* op, const std::string& source, const std::map<std::string, std::string>& named,
                         const samegrad::text::ChatOptions& options)
      : op_(op), prompts_(options.add_generation_prompt) {
    jinja::with_line(op, [&](int& line) {
      root_ = jinja::Parser::parse(source, line);
      for (const auto& [name, token] : named) variables_[name] = jinja::Value(jinja::Text(token));
      variables_["tools"] = variables_["documents"] = jinja::Value(jinja::Value::Type::none);
      for (const auto& item : fields_of("variables", options.variables).items()) {
        variables_[item.key()] = jinja::Value::from_json(item.value(), jinja::from_data);
      }
    });
  }

  jinja::Text render(Messages messages) const { return render(messages, prompts_); }

  /// Only the template's own text can be a special token.
  Ids encode(const Pipeline& pipeline, const jinja::Text& words, std::size_t length = std::string::npos) const {
    return pipeline.encode(op_, std::string_view(words.bytes).substr(0, length),
                           [&](std::size_t begin, std::size_t end) { return is_own(words, begin, end); });
  }

  SG_DETAIL_OUTLINE samegrad::text::Example example(const Pipeline& pipeline, Messages messages) const {
    const jinja::Text words = render(messages);
    samegrad::text::Example out{encode(pipeline, words), {}};
    const Ids& ids = out.input_ids;
    out.labels.resize(ids.size(), -100);
    const auto tokens_before = [&](std::size_t byte) {
      const Ids start = encode(pipeline, words, byte);
      return std::mismatch(ids.begin(), ids.end(), start.begin(), start.end()).first - ids.begin();
    };
    for (std::size_t i = 0; i < messages.size(); ++i) {
      if (messages[i].role != "assistant") continue;
      const auto [begin, end] = reply(pipeline, words, messages, i);
      const auto first = tokens_before(begin);
      std::copy(ids.begin() + first, ids.begin() + std::max(first, tokens_before(end)), out.labels.begin() + first);
    }
    return out;
  }

 private:
  static bool is_own(const jinja::Text& words, std::size_t begin, std::size_t end) {
    return std::u32string_view(words.origins).substr(begin, end - begin).find_first_not_of(jinja::from_template) ==
           std::string::npos;
  }

  const nlohmann::ordered_json& fields_of(const char* name, const nlohmann::ordered_json& given) const {
    if (!given.is_null() && !given.is_object()) fail(op_, "the ", name, " must be a JSON object");
    return given;
  }

  SG_DETAIL_OUTLINE jinja::Text render(Messages messages, bool prompts) const {
    return jinja::with_line(op_, [&](int& line) {
      jinja::Value::List list;
      for (const samegrad::text::Message& message : messages) {
        const auto origin = static_cast<jinja::Origin>(jinja::first_message + list.size());
        const auto key = [](const char* name) { return jinja::Value(jinja::Text(name)); };
        // Some templates make a special token of a role, as in `<|user|>`.
        const bool usual = message.role == "system" || message.role == "user" || message.role == "assistant";
        jinja::Value::List members{
            key("role"), jinja::Value::from_json(message.role, usual ? jinja::from_template : jinja::from_data),
            key("content"), jinja::Value::from_json(message.content, origin)};
        for (const auto& item : fields_of("fields", message.fields).items()) {
          members.push_back(jinja::Value::from_json(item.key(), origin));
          members.push_back(jinja::Value::from_json(item.value(), origin));
        }
        list.emplace_back(std::move(members), jinja::Value::Type::dict);
      }
      jinja::Variables variables = variables_;
      variables["messages"] = jinja::Value(std::move(list));
      variables["add_generation_prompt"] = jinja::Value(prompts);
      return jinja::Renderer::render(root_, std::move(variables), line);
    });
  }

  /// The bytes that the model writes for message `i`: from the end of its prompt, through the token that ends its turn.
  SG_DETAIL_OUTLINE std::pair<std::size_t, std::size_t> reply(const Pipeline& pipeline, const jinja::Text& words,
                                                              Messages messages, std::size_t i) const {
    const std::u32string& origins = words.origins;
    const auto origin = static_cast<jinja::Origin>(jinja::first_message + i);
    std::size_t begin = origins.find(origin);
    if (i > 0) {
      // A template may write earlier turns otherwise once more follow, or have no prompt.
      const std::string prompt = render(messages.first(i), true).bytes;
      if (words.bytes.starts_with(prompt) &&
          (begin == std::string::npos || prompt != render(messages.first(i), false).bytes)) {
        begin = std::min(begin, prompt.size());
      }
    }
    if (begin == std::string::npos) fail(op_, "the chat template does not show the reply in message ", i + 1);
    const std::size_t content_end = std::max(begin, origins.rfind(origin) + 1);
    std::size_t limit = content_end;
    while (limit < origins.size() && origins[limit] < jinja::first_message) ++limit;
    std::size_t end = content_end;
    pipeline.added.split(
        std::string_view(words.bytes).substr(content_end, limit - content_end), AddedTokens::Among::raw_and_special,
        [&](const AddedToken& token, std::size_t first, std::size_t stop) {
          return token.special && is_own(words, content_end + first, content_end + stop);
        },
        [&](Id id, std::size_t /*first*/, std::size_t stop) {
          if (id != no_id && end == content_end) end += stop;
        });
    return {begin, end};
  }

  const char* op_;
  bool prompts_;
  jinja::Node root_;
  jinja::Variables variables_;
};

}  // namespace detail::tokens
}  // namespace samegrad
