// The stages of a `tokenizer.json`, put together.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "samegrad/text/stages/added_tokens.hpp"
#include "samegrad/text/stages/bpe.hpp"
#include "samegrad/text/stages/decoder.hpp"
#include "samegrad/text/stages/post_processor.hpp"
#include "samegrad/text/stages/pre_tokenizer.hpp"
#include "samegrad/text/stages/unigram.hpp"
#include "samegrad/text/stages/wordpiece.hpp"

namespace samegrad::detail::tokens {

inline constexpr std::size_t max_text_bytes = std::size_t{1} << 28;

/// Old files do not say.
inline std::string type_of(const Settings& model) {
  return model["type"].string(model["merges"].present()          ? "BPE"
                              : model["vocab"].json().is_array() ? "Unigram"
                                                                 : "WordPiece");
}

class Pipeline {
 public:
  /// Whether the text from one byte up to another may be a special token.
  using MayBeSpecial = FunctionRef<bool(std::size_t, std::size_t)>;

  SG_DETAIL_OUTLINE Pipeline(const Settings& file, bool cleans_up)
      : normalize(file["normalizer"]),
        added(file["added_tokens"], normalize),
        pre_tokenize(file["pre_tokenizer"]),
        model(model_of(file["model"])),
        post_processor(file["post_processor"]),
        decoder(file["decoder"], cleans_up && type_of(file["model"]) != "BPE") {}

  /// Finds every added token, as transformers does.
  SG_DETAIL_OUTLINE Ids encode(const char* op, std::string_view words) const {
    return encode(op, words, AddedTokens::Among::raw, [](const AddedToken&, std::size_t, std::size_t) { return true; });
  }

  /// Gives a special token only for text that spells it exactly, and where that is allowed.
  SG_DETAIL_OUTLINE Ids encode(const char* op, std::string_view words, MayBeSpecial allowed) const {
    return encode(op, words, AddedTokens::Among::raw_and_special,
                  [&](const AddedToken& token, std::size_t begin, std::size_t end) {
                    return !token.special || allowed(begin, end);
                  });
  }

  Id size() const { return std::max(model->vocabulary.size(), added.end()); }
  Id id_of(std::string_view name) const {
    return added.find(name) != no_id ? added.find(name) : model->vocabulary.trie.find(name);
  }
  /// Empty for an id that has no token.
  std::string_view name_of(Id id) const {
    if (const AddedToken* token = added.at(id)) return token->decoded;
    if (id < 0 || id >= model->vocabulary.size()) return {};
    return model->vocabulary.names[static_cast<std::size_t>(id)];
  }

  const Normalizer normalize;
  const AddedTokens added;
  const PreTokenizer pre_tokenize;
  const std::unique_ptr<const Model> model;
  const PostProcessor post_processor;
  const Decoder decoder;

 private:
  static std::unique_ptr<const Model> model_of(const Settings& settings) {
    const std::string type = type_of(settings);
    if (type == "BPE") return std::make_unique<Bpe>(settings);
    if (type == "Unigram") return std::make_unique<Unigram>(settings);
    if (type != "WordPiece") settings["type"].unsupported();
    return std::make_unique<WordPiece>(settings);
  }

  Ids encode(const char* op, std::string_view words, AddedTokens::Among first, AddedTokens::Accepts accepts) const {
    if (words.size() > max_text_bytes) fail(op, "the text has ", words.size(), " bytes, and the limit is 256 MiB");
    unicode::check(op, words);
    const bool guarded = first != AddedTokens::Among::raw;
    Ids ids;
    const auto append_word = [&](PreTokenizer::Piece piece) {
      guarded ? append_ordinary(piece.words, ids) : model->append(piece.words, ids);
    };
    const auto accepts_later = [&](const AddedToken& token, std::size_t /*begin*/, std::size_t /*end*/) {
      return !guarded || !token.special;
    };
    added.split(words, first, accepts, [&](Id raw, std::size_t start, std::size_t stop) {
      if (raw != no_id) return ids.push_back(raw);
      const std::string part = normalize(words.substr(start, stop - start));
      added.split(part, AddedTokens::Among::normalized, accepts_later, [&](Id id, std::size_t begin, std::size_t end) {
        if (id != no_id) return ids.push_back(id);
        pre_tokenize({std::string_view(part).substr(begin, end - begin), start + begin == 0}, append_word);
      });
    });
    return ids;
  }

  /// A model's own vocabulary may hold special tokens. A word that would give one is spelt by its characters.
  void append_ordinary(std::string_view word, Ids& ids) const {
    const auto first = std::ssize(ids);
    const auto special = [&](std::int64_t id) { return id != model->unknown && added.is_special(static_cast<Id>(id)); };
    model->append(word, ids);
    if (std::none_of(ids.begin() + first, ids.end(), special)) return;
    ids.erase(ids.begin() + first, ids.end());
    unicode::for_each(word, [&](unicode::Char /*code*/, std::string_view own) { model->append(own, ids); });
    if (std::any_of(ids.begin() + first, ids.end(), special)) {
      fail("Tokenizer", "the text ", in_quotes(word), " cannot be spelt without a special token");
    }
  }
};

}  // namespace samegrad::detail::tokens
