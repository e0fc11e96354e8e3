// The order in which a backward pass visits the tape.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "samegrad/autograd/node.hpp"

namespace samegrad::detail {

/// Numbers the nodes that a root depends on, and orders them so that each follows all that use it. The order depends
/// on the graph alone, so every rank finds the same, and a leaf comes as early as it can, so that its gradient can
/// start to travel.
class Schedule {
 public:
  SG_DETAIL_COMPILED explicit Schedule(Node& root) : table_(32, none) {
    entries_.reserve(16);
    visit(&root);
    for (std::size_t i = 0; i < entries_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      for (const Ref<Node>& edge : entries_[i].node->edges) {
        if (!edge) continue;
        Entry& entry = entries_[visit(edge.get())];
        entry.waiting_for = ++entry.users;
      }
    }
  }

  std::size_t size() const { return entries_.size(); }
  Node& node(std::size_t number) const { return *entries_[number].node; }
  std::size_t number_of(const Node* node) const { return table_[position(node)]; }
  /// How many edges lead to it.
  std::size_t users(const Node& node) const { return entries_[number_of(&node)].users; }
  bool contains(const Node* node) const { return number_of(node) != none; }

  /// Calls `run` with each node's number, the root's (0) first. May be called once.
  void for_each(FunctionRef<void(std::size_t)> run) {
    for (std::size_t ready = 0; ready != none;) {
      const std::size_t current = std::exchange(ready, entries_[ready].next_ready);
      run(current);
      for (const Ref<Node>& edge : entries_[current].node->edges) {
        if (!edge) continue;
        const std::size_t number = number_of(edge.get());
        if (--entries_[number].waiting_for > 0) continue;
        if (edge->is_leaf) {
          run(number);
        } else {
          entries_[number].next_ready = std::exchange(ready, number);
        }
      }
    }
  }

 private:
  static constexpr std::size_t none = SIZE_MAX;

  struct Entry {
    Node* node;
    std::uint32_t users;
    std::uint32_t waiting_for;
    std::size_t next_ready;
  };

  // Open addressing: a node-based map would allocate more than the rest of a small backward pass does.
  std::size_t position(const Node* node) const {
    const std::size_t mask = table_.size() - 1;
    std::size_t at = (reinterpret_cast<std::uintptr_t>(node) * 0x9E3779B97F4A7C15U >> 32) & mask;
    while (table_[at] != none && entries_[table_[at]].node != node) at = (at + 1) & mask;
    return at;
  }

  std::size_t visit(Node* node) {
    if (2 * entries_.size() >= table_.size()) {
      table_.assign(4 * table_.size(), none);
      for (std::size_t i = 0; i < entries_.size(); ++i) table_[position(entries_[i].node)] = i;
    }
    std::size_t& number = table_[position(node)];
    if (number == none) {
      entries_.push_back({node, 0, 0, none});
      number = entries_.size() - 1;
    }
    return number;
  }

  std::vector<Entry> entries_;
  std::vector<std::size_t> table_;
};

}  // namespace samegrad::detail
