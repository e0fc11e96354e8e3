// A block of memory on one device, shared by the tensors that view it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "samegrad/core/ref.hpp"

namespace samegrad::detail {

/// Each back end derives the storage that frees its own memory. The base class alone borrows a caller's.
class Storage : public Counted {
 public:
  /// A copy of some bytes on another device, good while `version` is current.
  struct Replica {
    int device;
    std::size_t begin;
    std::size_t bytes;
    std::uint64_t version;
    Ref<Storage> copy;
  };

  explicit Storage(void* memory) : data_(static_cast<std::byte*>(memory)) {}

  std::byte* data() const { return data_; }

  /// Counts writes, so that whoever kept a tensor for later can tell that it has changed.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void mark_written() { version_.store(version() + 1, std::memory_order_relaxed); }

  /// The user holds a pointer, so writes may go uncounted and no replica can be trusted.
  std::atomic<bool> exposed{false};
  /// This copy stands in for a view that could not be given, so a write would not reach the tensor it was taken from.
  bool read_only = false;
  /// A kernel chose a layout other than row-major, which the user cannot be expected to know.
  bool reordered = false;
  std::vector<Replica> replicas;

 private:
  std::byte* data_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace samegrad::detail
