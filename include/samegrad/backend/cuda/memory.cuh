// GPU memory, from a stream-ordered pool: neither allocating nor freeing waits for the GPU.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "samegrad/backend/cuda/context.cuh"
#include "samegrad/core/memory_stats.hpp"
#include "samegrad/core/storage.hpp"

namespace samegrad::detail::cuda {

class SG_DETAIL_SHARED Pool {
 public:
  explicit Pool(int device) : device_(device), stream_(stream_of(device).get()) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    check(cudaMemPoolCreate(&pool_, &properties), "cudaMemPoolCreate");
    // By default a pool gives its memory back whenever the host waits.
    set_cache_limit(SIZE_MAX);
  }

  void* take(std::size_t bytes) {
    const StreamGuard guard(device_);
    void* memory = nullptr;
    cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_);
    if (status == cudaErrorMemoryAllocation) {
      forget_failure();
      empty_cache();
      status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_);
    }
    if (status == cudaErrorMemoryAllocation) out_of_memory(bytes);
    check(status, "cudaMallocFromPoolAsync");
    return memory;
  }

  void give_back(void* memory) const noexcept {
    clean_up_on(device_, [&] { check(cudaFreeAsync(memory, stream_), "cudaFreeAsync"); });
  }

  /// Lets copies from or to `peer` go straight between the GPUs, where the hardware can.
  void open_to(int peer) {
    const std::lock_guard lock(mutex_);
    if (opened_[static_cast<std::size_t>(peer)]) return;
    const DeviceGuard guard(device_);
    int reachable = 0;
    check(cudaDeviceCanAccessPeer(&reachable, peer, device_), "cudaDeviceCanAccessPeer");
    const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, peer}, cudaMemAccessFlagsProtReadWrite};
    if (reachable != 0) check(cudaMemPoolSetAccess(pool_, &access, 1), "cudaMemPoolSetAccess");
    opened_[static_cast<std::size_t>(peer)] = true;
  }

  MemoryStats stats() const {
    const DeviceGuard guard(device_);
    const std::size_t used = read(cudaMemPoolAttrUsedMemCurrent);
    const std::size_t reserved = std::max(used, read(cudaMemPoolAttrReservedMemCurrent));
    return {used, reserved - used, read(cudaMemPoolAttrUsedMemHigh)};
  }

  void empty_cache() {
    const DeviceGuard guard(device_);
    // The pool releases only memory whose freeing the host has seen finish.
    check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
    check(cudaMemPoolTrimTo(pool_, 0), "cudaMemPoolTrimTo");
  }

  void set_cache_limit(std::uint64_t bytes) {
    const DeviceGuard guard(device_);
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &bytes), "cudaMemPoolSetAttribute");
  }

 private:
  std::size_t read(cudaMemPoolAttr attribute) const {
    std::uint64_t value = 0;
    check(cudaMemPoolGetAttribute(pool_, attribute, &value), "cudaMemPoolGetAttribute");
    return value;
  }

  [[noreturn]] void out_of_memory(std::size_t bytes) const {
    forget_failure();
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    throw OutOfMemory(text("allocate: out of memory on cuda:", device_, ": ", bytes, " bytes were asked for; of its ",
                           total >> 20, " MiB, ", free >> 20, " are free and tensors hold ", stats().allocated >> 20));
  }

  int device_;
  cudaStream_t stream_;
  cudaMemPool_t pool_ = nullptr;
  std::mutex mutex_;
  std::bitset<max_devices> opened_;
};

class PooledStorage final : public Storage {
 public:
  // Kernels take null data for an absent operand, so an empty tensor gets an address too.
  PooledStorage(Pool& pool, std::size_t bytes) : Storage(pool.take(std::max<std::size_t>(bytes, 1))), pool_(pool) {}
  ~PooledStorage() override { pool_.give_back(data()); }

 private:
  Pool& pool_;
};

SG_DETAIL_OUTLINE inline Ref<Storage> allocate(int device, std::size_t bytes) {
  return make_ref<PooledStorage>(on_device<Pool>(device), bytes);
}

/// A kernel's uninitialised workspace, null if empty. It may go out of scope as soon as the kernel is queued.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  Scratch(int device, Index count) {
    if (count > 0) storage_ = allocate(device, static_cast<std::size_t>(count) * sizeof(T));
  }

  T* data() const { return storage_ ? reinterpret_cast<T*>(storage_->data()) : nullptr; }

 private:
  Ref<Storage> storage_;
};

/// Whether `data` suits the widest loads, on which cuBLAS and cuDNN base their choice of kernel.
inline bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

}  // namespace samegrad::detail::cuda
