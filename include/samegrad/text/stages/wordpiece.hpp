// WordPiece (Wu and others, 2016): the longest token that fits, again and again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "samegrad/text/unicode.hpp"
#include "samegrad/text/vocabulary.hpp"

namespace samegrad::detail::tokens {

class WordPiece final : public Model {
 public:
  explicit WordPiece(const Settings& settings)
      : Model(settings),
        inside_(vocabulary.trie.walk(0, settings["continuing_subword_prefix"].string("##"))),
        longest_word_(settings["max_input_chars_per_word"].size(100)) {
    unknown = vocabulary.trie.find(settings["unk_token"].string("[UNK]"));
  }

  void append(std::string_view word, Ids& out) const override {
    const std::size_t first = out.size();
    bool fits = std::ssize(word) - std::count_if(word.begin(), word.end(), unicode::continues) <= longest_word_;
    for (std::size_t at = 0; fits && at < word.size();) {
      std::size_t longest = 0;
      out.push_back(no_id);
      vocabulary.trie.for_each_prefix(at == 0 ? 0 : inside_, word.substr(at), [&](std::size_t length, Id id) {
        longest = length;
        out.back() = id;
      });
      at += longest;
      fits = longest > 0;
    }
    if (fits) return;
    out.resize(first);
    out.push_back(known_unknown(word));
  }

 private:
  Trie::Node inside_;  // below which lie the tokens that continue a word
  Index longest_word_;
};

}  // namespace samegrad::detail::tokens
