// The unigram model (Kudo, 2018): the cut whose tokens have the highest total score, by Viterbi's algorithm.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "samegrad/text/unicode.hpp"
#include "samegrad/text/vocabulary.hpp"

namespace samegrad::detail::tokens {

class Unigram final : public Model {
 public:
  explicit Unigram(const Settings& settings) : Model(settings), byte_fallback_(settings["byte_fallback"].flag(false)) {
    if (vocabulary.scores.empty()) settings["vocab"].wrong("a list of tokens and their scores");
    const Index id = settings["unk_id"].integer(no_id);
    if (id < no_id || id >= vocabulary.size()) settings["unk_id"].wrong("in the vocabulary");
    unknown = static_cast<Id>(id);
    unknown_score_ = *std::min_element(vocabulary.scores.begin(), vocabulary.scores.end()) - 10;
  }

  void append(std::string_view word, Ids& out) const override {
    std::vector<Step> best(word.size() + 1);
    for (std::size_t at = 0, size = 0; at < word.size(); at += size) {
      size = unicode::decode(word, at).size;
      const auto offer = [&](std::size_t length, Id id, double score) {
        Step& end = best[at + length];
        if (end.id == no_id || best[at].score + score > end.score) end = {best[at].score + score, at, id};
      };
      bool covered = false;
      vocabulary.trie.for_each_prefix(0, word.substr(at), [&](std::size_t length, Id id) {
        offer(length, id, vocabulary.scores[static_cast<std::size_t>(id)]);
        covered = covered || length == size;
      });
      if (!covered) offer(size, known_unknown(word.substr(at, size)), unknown_score_);
    }

    const auto first = std::ssize(out);
    for (std::size_t end = word.size(), begin = 0; end > 0; end = begin) {
      const Id id = best[end].id;
      begin = best[end].begin;
      while (id == unknown && begin > 0 && best[begin].id == unknown) begin = best[begin].begin;
      const auto own = std::ssize(out);
      if (id != unknown || !byte_fallback_ || !vocabulary.append_bytes(word.substr(begin, end - begin), out)) {
        out.push_back(id);
      }
      std::reverse(out.begin() + own, out.end());
    }
    std::reverse(out.begin() + first, out.end());
  }

 private:
  /// The last token of the best cut that ends at some byte.
  struct Step {
    double score = 0;
    std::size_t begin = 0;
    Id id = no_id;
  };

  bool byte_fallback_;
  double unknown_score_ = 0;
};

}  // namespace samegrad::detail::tokens
