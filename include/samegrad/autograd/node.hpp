// One recorded operation on the tape.
#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "samegrad/core/array.hpp"

namespace samegrad::detail {

class Backward;

class Node : public Counted {
 public:
  SG_DETAIL_OUTLINE Node(const char* op, const Form& output) : name(op), form(output) {}
  // Were it defaulted, g++ would warn that it is never defined in a file that makes no node.
  SG_DETAIL_OUTLINE ~Node() override {}

  const char* const name;
  Form form;                     // of the output, and so of the gradient that `backward` is given
  std::vector<Ref<Node>> edges;  // one for each input; null where that needs no gradient
  bool is_leaf = false;
  bool active = true;  // false for the leaf of a frozen tensor
  /// `backward` is linear and treats all elements alike, so it can pass on a gradient that still lies as addends.
  bool passes_partial = false;
  /// How the inputs' elements reach the result. `general` keeps at most the rows of the first input apart.
  enum class Reach : std::uint8_t { general, elementwise, moved } reach = Reach::general;
  /// Passes on several threads may share a leaf, or more of the tape. It guards the saved values and a leaf's gradient.
  mutable std::mutex mutex;

  virtual void backward(Backward& pass) = 0;

  /// Keeps a value that is not `exposed` for `backward`. An undefined array holds a place.
  SG_DETAIL_OUTLINE void save(Array value) {
    const std::uint64_t version = value.version();
    if (value.storage) value.storage->is_saved.store(true, std::memory_order_relaxed);
    saved_.push_back({std::move(value), version});
  }
  SG_DETAIL_OUTLINE void reserve_saved(std::size_t count) { saved_.reserve(count); }
  const Array& saved(std::size_t i) const { return saved_[i].value; }

  void check_not_released() const {
    if (!released_) return;
    fail("backward", "the tensors that ", name,
         " saved were freed by an earlier backward; give that one {.retain_graph = true}");
  }

  /// Throws unless `backward` would give the right answer.
  virtual void check() const {
    check_not_released();
    for (const Saved& entry : saved_) {
      if (entry.value.storage) entry.value.storage->notice_foreign_writes();
      if (entry.value.version() != entry.version) {
        fail("backward", "a tensor of shape ", entry.value.shape, " that ", name,
             " saved has been written in place since; write to a clone, or after backward");
      }
    }
  }

  void release_saved() {
    for (const Saved& entry : saved_) released_ = released_ || entry.value.defined();
    if (released_) saved_.clear();
  }

 private:
  struct Saved {
    Array value;
    std::uint64_t version;
  };

  // A node owns its inputs' nodes, so destruction goes through a list: recursion would overflow on a deep graph.
  void destroy() noexcept override {
    thread_local Node* doomed = nullptr;
    thread_local bool destroying = false;
    next_doomed_ = std::exchange(doomed, this);
    if (std::exchange(destroying, true)) return;
    while (doomed != nullptr) delete std::exchange(doomed, doomed->next_doomed_);
    destroying = false;
  }

  std::vector<Saved> saved_;
  bool released_ = false;
  Node* next_doomed_ = nullptr;
};

}  // namespace samegrad::detail
