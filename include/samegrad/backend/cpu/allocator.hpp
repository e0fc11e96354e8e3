// Tensors' memory on the host: large buffers from the pool, and small ones from `SmallBlocks` or malloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "samegrad/backend/cpu/pool.hpp"
#include "samegrad/core/dtype.hpp"
#include "samegrad/core/storage.hpp"

namespace samegrad::detail::cpu {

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
SG_DETAIL_COMPILED Ref<Storage> allocate(std::size_t bytes) {
  if (bytes < Pool::smallest) return SmallStorage::make(bytes);
  return make_ref<PooledStorage>(bytes);
}

}  // namespace samegrad::detail::cpu
