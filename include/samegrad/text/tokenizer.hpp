// Text to tokens and back, as a Hugging Face model's files describe it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/text/chat.hpp"
#include "samegrad/text/tokenizer_files.hpp"

namespace samegrad::text {

struct EncodeOptions {
  /// Those that the model expects round a text, such as `[CLS]` and `[SEP]`.
  bool add_special_tokens = true;
  /// Spells a special token that the text holds as ordinary text. For text that you do not trust.
  bool split_special_tokens = false;
  /// Cuts the end off the text, or off the longer of a pair, to give at most this many tokens in all.
  std::optional<std::int64_t> max_length = std::nullopt;
};

struct DecodeOptions {
  bool skip_special_tokens = false;
};

struct Encoding {
  std::vector<std::int64_t> input_ids;
  std::vector<std::int64_t> token_type_ids;
};

/// Decodes a token at a time. The pieces are whole characters, and together they are the text that `decode` gives.
class DecodeStream {
 public:
  /// The text that this token completes, which may be none. An id past the vocabulary has no text.
  std::string push(std::int64_t id) {
    if (id < 0) detail::fail("decode", "an id cannot be negative, got ", id);
    const auto own = static_cast<detail::tokens::Id>(std::min<std::int64_t>(id, pipeline_->size()));
    const std::string_view name = pipeline_->name_of(own);
    std::string out;
    if (!name.empty() && !(options_.skip_special_tokens && pipeline_->added.is_special(own))) decoder_.push(name, out);
    return out;
  }

  /// What is still held back. The stream then starts again.
  std::string finish() {
    std::string out;
    decoder_.finish(out);
    decoder_ = pipeline_->decoder;
    return out;
  }

 private:
  friend class Tokenizer;
  DecodeStream(std::shared_ptr<const detail::tokens::Pipeline> pipeline, DecodeOptions options)
      : pipeline_(std::move(pipeline)), decoder_(pipeline_->decoder), options_(options) {}

  std::shared_ptr<const detail::tokens::Pipeline> pipeline_;
  detail::tokens::Decoder decoder_;
  DecodeOptions options_;
};

/// Cheap to copy, and safe to use from several threads. Text must be UTF-8.
class Tokenizer {
 public:
  using Ids = std::vector<std::int64_t>;

  /// From a folder with a `tokenizer.json`, or a name in the hub's local cache. Throws for a stage that is not
  /// supported.
  SG_DETAIL_OUTLINE static Tokenizer from_pretrained(const std::filesystem::path& name) {
    constexpr const char* op = "Tokenizer::from_pretrained";
    Tokenizer out;
    const detail::tokens::TokenizerFiles files(op, detail::model_folder(op, name));
    out.pipeline_ = std::make_shared<detail::tokens::Pipeline>(
        files.stages(), files.config()["clean_up_tokenization_spaces"].flag(false));
    out.named_ = files.named_tokens();
    out.templates_ = files.chat_templates();
    out.splits_special_ = files.config()["split_special_tokens"].flag(false);
    out.sources_ = std::make_shared<std::map<std::string, std::string>>(files.sources());
    return out;
  }

  /// Writes the files that it was read from.
  SG_DETAIL_OUTLINE void save_pretrained(const std::filesystem::path& folder) const {
    constexpr const char* op = "Tokenizer::save_pretrained";
    detail::make_folder(op, folder);
    for (const auto& [file, source] : *sources_) detail::write_text_file(op, folder / file, source);
    for (const char* file : detail::tokens::tokenizer_file_names) {
      std::error_code error;
      if (!sources_->contains(file)) std::filesystem::remove(folder / file, error);  // another tokenizer's
      if (error) detail::fail(op, (folder / file).string(), ": cannot remove it: ", error.message());
    }
  }

  Ids encode(std::string_view words, const EncodeOptions& options = {}) const {
    return joined({tokens_of(words, options)}, options).input_ids;
  }

  /// For a model that compares two texts.
  Encoding encode_pair(std::string_view first, std::string_view second, const EncodeOptions& options = {}) const {
    return joined({tokens_of(first, options), tokens_of(second, options)}, options);
  }

  /// On the library's threads.
  SG_DETAIL_OUTLINE std::vector<Ids> encode_batch(const std::vector<std::string>& texts,
                                                  const EncodeOptions& options = {}) const {
    std::vector<Ids> all(texts.size());
    detail::cpu::parallel_for(std::ssize(texts), 4, [&](std::int64_t begin, std::int64_t end) {
      for (auto i = static_cast<std::size_t>(begin); std::cmp_less(i, end); ++i) all[i] = encode(texts[i], options);
    });
    return all;
  }

  /// Bytes that are not UTF-8 become U+FFFD.
  SG_DETAIL_OUTLINE std::string decode(const Ids& ids, const DecodeOptions& options = {}) const {
    DecodeStream pieces = stream(options);
    std::string out;
    for (const std::int64_t id : ids) out += pieces.push(id);
    return out + pieces.finish();
  }

  std::vector<std::string> decode_batch(const std::vector<Ids>& all, const DecodeOptions& options = {}) const {
    std::vector<std::string> texts;
    texts.reserve(all.size());
    for (const Ids& ids : all) texts.push_back(decode(ids, options));
    return texts;
  }

  DecodeStream stream(const DecodeOptions& options = {}) const { return {pipeline_, options}; }

  /// With the added tokens.
  std::int64_t vocab_size() const { return pipeline_->size(); }

  std::optional<std::int64_t> token_to_id(std::string_view token) const {
    const std::int64_t id = pipeline_->id_of(token);
    return id < 0 ? std::nullopt : std::optional(id);
  }

  std::string id_to_token(std::int64_t id) const {
    if (id < 0 || id >= vocab_size()) detail::fail("id_to_token", "there are ", vocab_size(), " tokens, got id ", id);
    return std::string(pipeline_->name_of(static_cast<detail::tokens::Id>(id)));
  }

  std::optional<std::int64_t> bos_token_id() const { return named_id("bos_token"); }
  std::optional<std::int64_t> eos_token_id() const { return named_id("eos_token"); }
  std::optional<std::int64_t> pad_token_id() const { return named_id("pad_token"); }

  bool has_chat_template() const { return !templates_.empty(); }

  /// Encoding this text would let a message spell a special token; `encode_chat` does not.
  std::string apply_chat_template(const std::vector<Message>& messages, const ChatOptions& options = {}) const {
    return chat("apply_chat_template", options).render(messages).bytes;
  }

  /// The tokens of that text, in which only the template's own words can be special tokens.
  Ids encode_chat(const std::vector<Message>& messages, const ChatOptions& options = {}) const {
    const detail::tokens::Chat own = chat("encode_chat", options);
    return own.encode(*pipeline_, own.render(messages));
  }

  /// The same, with labels for the assistant's replies and the tokens that end them.
  Example chat_example(const std::vector<Message>& messages, const ChatOptions& options = {}) const {
    return chat("chat_example", options).example(*pipeline_, messages);
  }

 private:
  Tokenizer() = default;

  SG_DETAIL_OUTLINE Ids tokens_of(std::string_view words, const EncodeOptions& options) const {
    if (!options.split_special_tokens && !splits_special_) return pipeline_->encode("encode", words);
    return pipeline_->encode("encode", words, [](std::size_t /*begin*/, std::size_t /*end*/) { return false; });
  }

  SG_DETAIL_OUTLINE Encoding joined(std::vector<Ids> texts, const EncodeOptions& options) const {
    if (options.max_length) {
      const std::int64_t added = options.add_special_tokens ? pipeline_->post_processor.added(texts.size()) : 0;
      if (*options.max_length < added) {
        detail::fail("encode", "max_length must be at least ", added, ", got ", *options.max_length);
      }
      auto room = static_cast<std::size_t>(*options.max_length - added);
      if (texts.size() == 2 && texts[0].size() + texts[1].size() > room) {
        Ids& shorter = texts[texts[0].size() > texts[1].size() ? 1 : 0];
        shorter.resize(std::min(shorter.size(), room / 2));
        room -= shorter.size();
      }
      for (Ids& ids : texts) ids.resize(std::min(ids.size(), room));
    }
    Encoding out;
    pipeline_->post_processor.join(texts, options.add_special_tokens, out.input_ids, out.token_type_ids);
    return out;
  }

  std::optional<std::int64_t> named_id(const char* name) const {
    return named_.contains(name) ? token_to_id(named_.at(name)) : std::nullopt;
  }

  SG_DETAIL_OUTLINE detail::tokens::Chat chat(const char* op, const ChatOptions& options) const {
    if (!options.chat_template.empty()) return {op, options.chat_template, named_, options};
    const char* name = options.variables.contains("tools") && templates_.contains("tool_use") ? "tool_use" : "default";
    if (!templates_.contains(name)) detail::fail(op, "this model has no chat template; give one as .chat_template");
    return {op, templates_.at(name), named_, options};
  }

  std::shared_ptr<const detail::tokens::Pipeline> pipeline_;
  std::shared_ptr<const std::map<std::string, std::string>> sources_;  // of its files, by name
  std::map<std::string, std::string> named_;
  std::map<std::string, std::string> templates_;
  bool splits_special_ = false;
};

}  // namespace samegrad::text
