// Reuses large host buffers. A fresh page costs a fault and a clearing, which is more than most kernels spend on it.
// Buffers are cut from big segments, closest fit first, and merge with their free neighbours when returned, so changing
// batch sizes do not make the pool grow. Free pages go back to the system even if the rest of their segment is in use.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#include <unistd.h>
#endif
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

#include "samegrad/core/error.hpp"
#include "samegrad/core/memory_stats.hpp"

namespace samegrad::detail::cpu {

inline constexpr std::size_t alignment = 64;
inline constexpr std::size_t huge_page = std::size_t{2} << 20;

[[noreturn]] inline void out_of_memory(std::size_t bytes) {
  throw OutOfMemory(text("allocate: out of memory on the cpu: ", bytes, " bytes were asked for"));
}

/// Poisoned memory that the system is asked to back with huge pages.
inline std::byte* huge_pages(std::size_t size, std::size_t asked_for) {
  auto* data = static_cast<std::byte*>(std::aligned_alloc(huge_page, size));
  if (data == nullptr) out_of_memory(asked_for);
#ifdef MADV_HUGEPAGE
  madvise(data, size, MADV_HUGEPAGE);
#endif
  ASAN_POISON_MEMORY_REGION(data, size);
  return data;
}

/// Tries for a moment before it sleeps. Threads reach the pool together, and waking takes longer than any holder.
class PatientMutex {
 public:
  SG_DETAIL_COMPILED void lock() {
    for (int tries = 0; tries < 1000; ++tries) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

/// Lets the system have the whole pages in a range, which then read as zeros.
inline void discard_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] std::size_t size) noexcept {
#ifdef MADV_DONTNEED
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(data) % page;
  if (size >= skipped + page) madvise(data + skipped, (size - skipped) / page * page, MADV_DONTNEED);
#endif
}

class Pool {
  struct Block {
    std::byte* data = nullptr;
    std::size_t size = 0;
    std::size_t resident = 0;  // if free, at most this much of it is in memory
    bool free = true;
    Block* before = nullptr;  // in its segment
    Block* after = nullptr;
    Block* previous = nullptr;  // in its bin
    Block* next = nullptr;
  };

 public:
  using Handle = Block*;
  static constexpr std::size_t smallest = std::size_t{32} << 10;

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { release(0, 0); }

  /// Never destroyed, so that tensors in static storage may outlive `main`.
  SG_DETAIL_SHARED static Pool& instance() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  SG_DETAIL_COMPILED Handle take(std::size_t bytes) {
    const std::size_t size = (bytes + alignment - 1) / alignment * alignment;
    auto rest = std::make_unique<Block>();  // first, so that nothing has changed if it throws
    const std::lock_guard lock(mutex_);
    Block* block = closest_fit(size);
    if (block == nullptr) block = add_segment(size);
    remove_from_bin(block);
    const bool needs_pages = block->resident < size;
    if (block->size - size >= smallest) {
      const std::size_t left = block->size - size;
      *rest = {block->data + size, left, std::min(block->resident, left), true, block, block->after};
      if (block->after != nullptr) block->after->before = rest.get();
      block->size = size;
      add_to_bin(block->after = rest.release());
    }
    block->free = false;
    stats_.allocated += block->size;
    stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated);
    // While it takes new pages, the pool keeps no more than half as much again as it has ever needed.
    if (needs_pages) release(stats_.peak_allocated * 3 / 2 + smallest_segment - stats_.allocated, large);
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
    return block;
  }

  SG_DETAIL_COMPILED void give_back(Handle block) noexcept {
    const std::lock_guard lock(mutex_);
    ASAN_POISON_MEMORY_REGION(block->data, block->size);
    stats_.allocated -= block->size;
    block->free = true;
    block->resident = block->size;
    if (block->after != nullptr && block->after->free) absorb(block, remove_from_bin(block->after));
    if (block->before != nullptr && block->before->free) block = absorb(remove_from_bin(block->before), block);
    // Those that have waited longer go first.
    if (stats_.cached + block->resident > limit_) release(limit_ - std::min(limit_, block->resident), large);
    add_to_bin(block);
    if (stats_.cached > limit_) release(block);
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }
  void empty_cache() {
    const std::lock_guard lock(mutex_);
    release(0, 0);
  }
  void set_cache_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    release(limit_, 0);
  }

 private:
  static constexpr std::size_t smallest_segment = std::size_t{64} << 20;
  /// Smaller holes are too many to visit whenever the pool grows, and are soon filled.
  static constexpr std::size_t large = std::size_t{1} << 20;
  static constexpr std::size_t bin_count = 4 * 64;

  /// Four for each power of two.
  static std::size_t bin_of(std::size_t size) {
    const auto width = static_cast<std::size_t>(std::bit_width(size | 4));
    return 4 * (width - 1) + (size >> (width - 3) & 3);
  }

  void add_to_bin(Block* block) noexcept {
    Block*& first = bins_[bin_of(block->size)];
    block->previous = nullptr;
    block->next = first;
    if (first != nullptr) first->previous = block;
    first = block;
    stats_.cached += block->resident;
  }

  Block* remove_from_bin(Block* block) noexcept {
    (block->previous != nullptr ? block->previous->next : bins_[bin_of(block->size)]) = block->next;
    if (block->next != nullptr) block->next->previous = block->previous;
    stats_.cached -= block->resident;
    return block;
  }

  /// Looks at only the first few of a bin, so the time does not depend on how many buffers there are.
  Block* closest_fit(std::size_t size) const {
    Block* best = nullptr;
    for (std::size_t bin = bin_of(size); best == nullptr && bin < bin_count; ++bin) {
      int seen = 0;
      for (Block* block = bins_[bin]; block != nullptr && seen++ < 32; block = block->next) {
        if (block->size >= size && (best == nullptr || block->size < best->size)) best = block;
      }
    }
    return best;
  }

  Block* add_segment(std::size_t needed) {
    release(0, large);  // whatever is free has just proved too small
    auto segment = std::make_unique<Block>();
    // A large buffer has its segment to itself: a small one in the spare end would keep all of it.
    segment->size = std::max(needed, std::min(smallest_segment, limit_) / alignment * alignment);
    segment->data = huge_pages((segment->size + huge_page - 1) / huge_page * huge_page, needed);
    add_to_bin(segment.get());
    return segment.release();
  }

  /// Neither is in a bin.
  static Block* absorb(Block* first, Block* second) noexcept {
    first->size += second->size;
    first->resident += second->resident;
    first->after = second->after;
    if (first->after != nullptr) first->after->before = first;
    delete second;
    return first;
  }

  void release(Block* block) noexcept {
    if (block->before == nullptr && block->after == nullptr) {
      std::free(remove_from_bin(block)->data);
      delete block;
    } else if (block->resident > 0) {
      discard_pages(block->data, block->size);
      stats_.cached -= block->resident;
      block->resident = 0;
    }
  }

  /// Releases free blocks of about `least` bytes or more, the largest first, until at most `kept` are cached.
  SG_DETAIL_COMPILED void release(std::size_t kept, std::size_t least) noexcept {
    for (std::size_t bin = bin_count; bin-- > bin_of(least);) {
      for (Block* next = bins_[bin]; next != nullptr;) {
        if (kept > 0 && stats_.cached <= kept) return;
        release(std::exchange(next, next->next));
      }
    }
  }

  PatientMutex mutex_;
  std::array<Block*, bin_count> bins_{};  // of the free blocks, the latest first
  MemoryStats stats_;
  std::size_t limit_ = std::size_t{4} << 30;
};

}  // namespace samegrad::detail::cpu
