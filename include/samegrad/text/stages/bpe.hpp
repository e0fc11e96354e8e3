// Byte-pair encoding (Sennrich and others, 2016): the pair of neighbours with the lowest rank merges, until none can.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/text/unicode.hpp"
#include "samegrad/text/vocabulary.hpp"

namespace samegrad::detail::tokens {

class Bpe final : public Model {
 public:
  SG_DETAIL_OUTLINE explicit Bpe(const Settings& settings)
      : Model(settings),
        fuses_unknown_(settings["fuse_unk"].flag(false)),
        byte_fallback_(settings["byte_fallback"].flag(false)),
        whole_words_(settings["ignore_merges"].flag(false)) {
    settings["dropout"].require(0);
    settings["continuing_subword_prefix"].require("");
    settings["end_of_word_suffix"].require("");
    const Trie& trie = vocabulary.trie;
    if (settings["unk_token"].present()) unknown = trie.find(settings["unk_token"].as<std::string>());
    const Settings merges = settings["merges"];
    if (!merges.json().is_array()) merges.wrong("a list");
    Id rank = 0;
    for (const Json& merge : merges.json()) {
      std::string_view left;
      std::string_view right;
      if (merge.is_string()) {
        const std::string_view both = merge.get_ref<const std::string&>();
        left = both.substr(0, both.find(' '));
        right = both.substr(std::min(left.size() + 1, both.size()));
      } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
        left = merge[0].get_ref<const std::string&>();
        right = merge[1].get_ref<const std::string&>();
      }
      const Trie::Node first = trie.walk(0, left);
      const Id joined = trie.value(trie.walk(first, right));
      if (std::min({trie.value(first), trie.find(right), joined}) == no_id) {
        merges.fail("has a pair at ", rank, " that is not in the vocabulary");
      }
      merges_.set(trie.value(first), trie.find(right), {rank++, joined});
    }
  }

  void append(std::string_view word, Ids& out) const override {
    if (const Id id = whole_words_ ? vocabulary.trie.find(word) : no_id; id != no_id) return out.push_back(id);
    const std::size_t first = out.size();
    bool after_unknown = false;
    unicode::for_each(word, [&](unicode::Char /*code*/, std::string_view bytes) {
      const Id id = vocabulary.trie.find(bytes);
      if (id != no_id) out.push_back(id);
      const bool known = id != no_id || (byte_fallback_ && vocabulary.append_bytes(bytes, out));
      if (!known && unknown != no_id && !(after_unknown && fuses_unknown_)) out.push_back(unknown);
      after_unknown = !known;
    });
    if (out.size() - first > 1) out.resize(first + merge(out.data() + first, static_cast<Id>(out.size() - first)));
  }

 private:
  struct Merge {
    Id rank;
    Id joined;
  };
  struct Link {
    Id before;
    Id after;
  };

  /// In place. Returns how many tokens are left.
  std::size_t merge(std::int64_t* ids, Id count) const {
    thread_local std::vector<Link> link_space;
    thread_local std::vector<std::uint64_t> heap_space;
    std::vector<std::uint64_t>& heap = heap_space;  // of ranks, with the place of the pair's left token below them
    heap.clear();
    link_space.resize(static_cast<std::size_t>(count));
    Link* const links = link_space.data();
    const auto merge_at = [&](Id at) -> const Merge* {
      if (at < 0 || ids[at] == no_id || links[at].after == count) return nullptr;
      return merges_.find(static_cast<Id>(ids[at]), static_cast<Id>(ids[links[at].after]));
    };
    const auto offer = [&](Id at) {
      if (const Merge* merge = merge_at(at)) {
        heap.push_back(static_cast<std::uint64_t>(merge->rank) << 32 | static_cast<std::uint32_t>(at));
        std::push_heap(heap.begin(), heap.end(), std::greater{});
      }
    };
    for (Id at = 0; at < count; ++at) {
      links[at] = {at - 1, at + 1};
      offer(at);
    }
    while (!heap.empty()) {
      const auto at = static_cast<Id>(heap.front() & UINT32_MAX);
      const auto rank = static_cast<Id>(heap.front() >> 32);
      std::pop_heap(heap.begin(), heap.end(), std::greater{});
      heap.pop_back();
      const Merge* merge = merge_at(at);
      if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has merged since
      ids[at] = merge->joined;
      ids[links[at].after] = no_id;
      links[at].after = links[links[at].after].after;
      if (links[at].after < count) links[links[at].after].before = at;
      offer(links[at].before);
      offer(at);
    }
    return static_cast<std::size_t>(std::remove(ids, ids + count, no_id) - ids);
  }

  bool fuses_unknown_;
  bool byte_fallback_;
  bool whole_words_;
  PairMap<Merge> merges_;
};

}  // namespace samegrad::detail::tokens
