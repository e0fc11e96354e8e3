// Tokens by their ids and by their bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/io/settings.hpp"

namespace samegrad::detail::tokens {

using Id = std::int32_t;
using Ids = std::vector<std::int64_t>;

inline constexpr Id no_id = -1;
inline constexpr Id max_ids = 2'000'000;

/// A map from pairs of numbers that are not negative. Encoding does little else than look in these.
template <class Value>
class PairMap {
 public:
  const Value* find(Id first, Id second) const {
    const Slot& slot = slots_[place(key_of(first, second))];
    return slot.key == vacant ? nullptr : &slot.value;
  }

  void set(Id first, Id second, const Value& value) {
    if (2 * ++count_ > slots_.size()) {
      std::vector<Slot> old(2 * slots_.size());
      old.swap(slots_);
      for (const Slot& slot : old) {
        if (slot.key != vacant) slots_[place(slot.key)] = slot;
      }
    }
    slots_[place(key_of(first, second))] = {key_of(first, second), value};
  }

 private:
  static constexpr std::uint64_t vacant = UINT64_MAX;
  struct Slot {
    std::uint64_t key = vacant;
    Value value{};
  };

  static std::uint64_t key_of(Id first, Id second) {
    return static_cast<std::uint64_t>(first) << 24 | static_cast<std::uint32_t>(second);
  }
  std::size_t place(std::uint64_t key) const {
    std::size_t at = key * 0x9E3779B97F4A7C15U >> 32;
    for (; at &= slots_.size() - 1, slots_[at].key != key && slots_[at].key != vacant;) ++at;
    return at;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::size_t count_ = 0;
};

class Trie {
 public:
  /// Node 0 is the root.
  using Node = Id;

  void insert(std::string_view bytes, Id value) {
    Node node = 0;
    for (const char byte : bytes) {
      Node next = step(node, byte);
      if (next == no_id) {
        next = static_cast<Node>(values_.size());
        values_.push_back(no_id);
        edges_.set(node, static_cast<unsigned char>(byte), next);
      }
      node = next;
    }
    values_[static_cast<std::size_t>(node)] = value;
  }

  bool empty() const { return values_.size() == 1; }

  /// `no_id` if no entry goes on so.
  Node walk(Node node, std::string_view bytes) const {
    for (std::size_t i = 0; i < bytes.size() && node != no_id; ++i) node = step(node, bytes[i]);
    return node;
  }
  Id value(Node node) const { return node == no_id ? no_id : values_[static_cast<std::size_t>(node)]; }
  Id find(std::string_view bytes) const { return value(walk(0, bytes)); }

  /// Calls `found(length, value)` for each entry below `node` that `bytes` starts with, shortest first.
  template <class Found>
  void for_each_prefix(Node node, std::string_view bytes, Found found) const {
    for (std::size_t i = 0; node != no_id && i < bytes.size(); ++i) {
      node = step(node, bytes[i]);
      if (value(node) != no_id) found(i + 1, value(node));
    }
  }

 private:
  Node step(Node node, char byte) const {
    const Node* next = edges_.find(node, static_cast<unsigned char>(byte));
    return next != nullptr ? *next : no_id;
  }

  PairMap<Node> edges_;
  std::vector<Id> values_{no_id};
};

/// A model's tokens, without those that are added.
class Vocabulary {
 public:
  /// From an object of ids, or a list of `[token, score]`.
  SG_DETAIL_OUTLINE explicit Vocabulary(const Settings& vocab) {
    if (!vocab.json().is_structured()) vocab.wrong("an object or a list");
    for (auto item = vocab.json().begin(); item != vocab.json().end(); ++item) {
      const Json& entry = *item;
      if (vocab.json().is_object()) {
        if (!entry.is_number_unsigned() || entry >= max_ids) vocab[item.key().c_str()].wrong("an id below 2,000,000");
        add(item.key(), entry.get<Id>());
      } else if (entry.is_array() && entry.size() == 2 && entry[0].is_string() && entry[1].is_number()) {
        add(entry[0].get<std::string>(), size());
        scores.push_back(entry[1].get<double>());
      } else {
        vocab.fail("must hold pairs of a token and its score");
      }
    }
  }

  Id size() const { return static_cast<Id>(names.size()); }

  /// The token `<0x41>` for each byte of `bytes`, if all of those exist.
  bool append_bytes(std::string_view bytes, Ids& out) const {
    const std::size_t before = out.size();
    for (const char byte : bytes) {
      constexpr std::string_view digits = "0123456789ABCDEF";
      const auto code = static_cast<unsigned char>(byte);
      out.push_back(trie.find(std::string{'<', '0', 'x', digits[code / 16], digits[code % 16], '>'}));
      if (out.back() != no_id) continue;
      out.resize(before);
      return false;
    }
    return true;
  }

  Trie trie;
  std::vector<std::string> names;
  std::vector<double> scores;

 private:
  void add(const std::string& name, Id id) {
    if (id >= size()) names.resize(static_cast<std::size_t>(id) + 1);
    names[static_cast<std::size_t>(id)] = name;
    trie.insert(name, id);
  }
};

/// Cuts words into tokens.
class Model {
 public:
  explicit Model(const Settings& settings) : vocabulary(settings["vocab"]) {}
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  virtual void append(std::string_view word, Ids& out) const = 0;

  const Vocabulary vocabulary;
  Id unknown = no_id;

 protected:
  Id known_unknown(std::string_view word) const {
    if (unknown == no_id) fail("Tokenizer", "no token covers ", in_quotes(word), ", and there is no unknown token");
    return unknown;
  }
};

}  // namespace samegrad::detail::tokens
