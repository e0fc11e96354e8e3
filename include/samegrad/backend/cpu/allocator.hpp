// Reuses freed host buffers. A fresh page costs a fault and a clearing, which is more than most kernels spend on it.
// Large buffers are cut from big segments, best fit first, and merge with their free neighbours when returned, so
// changing batch sizes do not make the pool grow. Small ones come from `SmallBlocks` or malloc.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <mutex>
#include <new>
#include <utility>

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

#include "samegrad/core/dtype.hpp"
#include "samegrad/core/error.hpp"
#include "samegrad/core/memory_stats.hpp"
#include "samegrad/core/storage.hpp"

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
  SG_DETAIL_OUTLINE void lock() {
    for (int tries = 0; tries < 1000; ++tries) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

class Pool {
  struct Block {
    std::byte* data;
    std::size_t size;
    std::size_t segment_size;
    bool starts_segment;
    bool free;
  };

 public:
  using Handle = std::list<Block>::iterator;
  static constexpr std::size_t smallest = std::size_t{32} << 10;

  /// Never destroyed, so that tensors in static storage may outlive `main`.
  static Pool& instance() {
    static Pool* const pool = new Pool;
    return *pool;
  }

  SG_DETAIL_OUTLINE Handle take(std::size_t bytes) {
    const std::size_t size = (bytes + alignment - 1) / alignment * alignment;
    const std::lock_guard lock(mutex_);
    auto best = blocks_.end();
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      if (block->free && block->size >= size && (best == blocks_.end() || block->size < best->size)) best = block;
    }
    if (best == blocks_.end()) best = add_segment(size);
    if (best->size - size >= smallest) {
      blocks_.insert(std::next(best), {best->data + size, best->size - size, best->segment_size, false, true});
      best->size = size;
    }
    best->free = false;
    stats_.allocated += best->size;
    stats_.cached -= best->size;
    stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated);
    ASAN_UNPOISON_MEMORY_REGION(best->data, bytes);
    return best;
  }

  SG_DETAIL_OUTLINE void give_back(Handle block) noexcept {
    const std::lock_guard lock(mutex_);
    ASAN_POISON_MEMORY_REGION(block->data, block->size);
    stats_.allocated -= block->size;
    stats_.cached += block->size;
    block->free = true;
    merge_into_previous(std::next(block));
    merge_into_previous(block);
    shrink_to(limit_);
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }
  void empty_cache() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
  }
  void set_cache_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    shrink_to(limit_);
  }

 private:
  static constexpr std::size_t smallest_segment = std::size_t{64} << 20;

  Handle add_segment(std::size_t needed) {
    shrink_to(0);  // whatever is wholly free has just proved too small
    const std::size_t size = (std::max(needed, std::min(smallest_segment, limit_)) / huge_page + 1) * huge_page;
    std::list<Block> segment{{nullptr, size, size, true, true}};
    segment.front().data = huge_pages(size, needed);
    stats_.cached += size;
    blocks_.splice(blocks_.end(), segment);
    return std::prev(blocks_.end());
  }

  void merge_into_previous(Handle block) noexcept {
    if (block == blocks_.end() || block->starts_segment || !block->free || !std::prev(block)->free) return;
    std::prev(block)->size += block->size;
    blocks_.erase(block);
  }

  // Only a segment with nothing in use can go back to the system.
  void shrink_to(std::size_t limit) noexcept {
    for (auto block = blocks_.begin(); block != blocks_.end() && stats_.cached > limit;) {
      if (block->free && block->size == block->segment_size) {
        stats_.cached -= block->size;
        std::free(block->data);
        block = blocks_.erase(block);
      } else {
        ++block;
      }
    }
  }

  PatientMutex mutex_;
  std::list<Block> blocks_;  // in address order within each segment
  MemoryStats stats_;
  std::size_t limit_ = std::size_t{4} << 30;
};

class PooledStorage final : public Storage {
 public:
  explicit PooledStorage(std::size_t bytes) : PooledStorage(Pool::instance().take(bytes)) {}
  ~PooledStorage() override { Pool::instance().give_back(block_); }

 private:
  explicit PooledStorage(Pool::Handle block) : Storage(block->data), block_(block) {}

  Pool::Handle block_;
};

/// Shares one allocation with its elements.
class SmallStorage final : public Storage {
 public:
  static Ref<Storage> make(std::size_t bytes) {
    const std::size_t size = sizeof(SmallStorage) + alignment + bytes;
    void* memory = nullptr;
    try {
      memory = SmallBlocks::take(size);
    } catch (const std::bad_alloc&) {
      out_of_memory(bytes);
    }
    std::byte* end = static_cast<std::byte*>(memory) + sizeof(SmallStorage);
    return Ref<Storage>::adopt(::new (memory)
                                   SmallStorage(end + -reinterpret_cast<std::uintptr_t>(end) % alignment, size));
  }

 private:
  SmallStorage(void* elements, std::size_t size) : Storage(elements), size_(size) {}

  void destroy() noexcept override {
    const std::size_t size = size_;
    this->~SmallStorage();
    SmallBlocks::give_back(this, size);
  }

  std::size_t size_;
};

/// Uninitialised memory, aligned to 64 bytes.
SG_DETAIL_OUTLINE inline Ref<Storage> allocate(std::size_t bytes) {
  if (bytes < Pool::smallest) return SmallStorage::make(bytes);
  return make_ref<PooledStorage>(bytes);
}

}  // namespace samegrad::detail::cpu
