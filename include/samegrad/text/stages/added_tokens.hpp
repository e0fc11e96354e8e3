// The tokens that are found in a text before it is cut, such as `<s>`.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "samegrad/core/function_ref.hpp"
#include "samegrad/text/stages/normalizer.hpp"
#include "samegrad/text/vocabulary.hpp"

namespace samegrad::detail::tokens {

struct AddedToken {
  std::string content;
  bool special;
  bool normalized;  // is sought in normalised text
  bool single_word;
  bool lstrip;
  bool rstrip;
  std::string decoded = {};
};

class AddedTokens {
 public:
  using Accepts = FunctionRef<bool(const AddedToken&, std::size_t begin, std::size_t end)>;
  /// The text from `begin` to `end` is a token, or with `no_id` lies between two.
  using Found = FunctionRef<void(Id, std::size_t begin, std::size_t end)>;

  SG_DETAIL_OUTLINE AddedTokens(const Settings& list, const Normalizer& normalize) {
    for (const Settings& item : list.items()) {
      const bool special = item["special"].flag(false);
      AddedToken token{item["content"].as<std::string>(), special,
                       item["normalized"].flag(!special), item["single_word"].flag(false),
                       item["lstrip"].flag(false),        item["rstrip"].flag(false)};
      const auto id = item["id"].as<Id>();
      if (id < 0 || id >= max_ids) item["id"].wrong("an id below 2,000,000");
      if (token.content.empty()) continue;
      all_.insert(token.content, id);
      if (special || !token.normalized) raw_and_special_.insert(token.content, id);
      token.decoded = token.normalized ? normalize(token.content) : token.content;
      (token.normalized ? normalized_ : raw_).insert(token.decoded, id);
      by_id_[id] = std::move(token);
    }
  }

  /// Which of the tokens to seek.
  enum class Among { raw, normalized, raw_and_special };

  /// Takes the leftmost token, and of those the longest.
  SG_DETAIL_OUTLINE void split(std::string_view words, Among among, Accepts accepts, Found found) const {
    const Trie& trie = among == Among::raw ? raw_ : among == Among::normalized ? normalized_ : raw_and_special_;
    std::size_t done = 0;
    for (std::size_t at = 0; !trie.empty() && at < words.size();) {
      Id id = no_id;
      std::size_t begin = at++;
      trie.for_each_prefix(0, words.substr(begin), [&](std::size_t length, Id longer) {
        id = longer;
        at = begin + length;
      });
      if (id == no_id) continue;
      const AddedToken& token = by_id_.at(id);
      if (!accepts(token, begin, at) || (token.single_word && touches_word(words, begin, at))) continue;
      if (token.lstrip) {
        begin = done + unicode::stripped(words.substr(done, begin - done), false, true, unicode::is_space).size();
      }
      if (token.rstrip) at = words.size() - unicode::stripped(words.substr(at), true, false, unicode::is_space).size();
      if (begin > done) found(no_id, done, begin);
      found(id, begin, at);
      done = at;
    }
    if (done < words.size()) found(no_id, done, words.size());
  }

  Id find(std::string_view content) const { return all_.find(content); }
  /// Null if that id is not an added token's.
  const AddedToken* at(Id id) const { return by_id_.contains(id) ? &by_id_.at(id) : nullptr; }
  bool is_special(Id id) const { return by_id_.contains(id) && by_id_.at(id).special; }
  Id end() const { return by_id_.empty() ? 0 : by_id_.rbegin()->first + 1; }

 private:
  static bool touches_word(std::string_view words, std::size_t begin, std::size_t end) {
    return (begin > 0 && unicode::is_word(unicode::decode(words, unicode::previous(words, begin)).code)) ||
           (end < words.size() && unicode::is_word(unicode::decode(words, end).code));
  }

  std::map<Id, AddedToken> by_id_;
  Trie raw_;
  Trie normalized_;
  Trie raw_and_special_;
  Trie all_;  // by their content as it is written
};

}  // namespace samegrad::detail::tokens
