// Owners for the CUDA runtime's streams, events and pinned memory. Each makes its own GPU current when it needs that.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

#include "samegrad/backend/cuda/device_guard.cuh"

namespace samegrad::detail::cuda {

template <auto destroy>
struct Destroy {
  template <class T>
  void operator()(T* handle) const {
    static_cast<void>(destroy(handle));
  }
};

/// Owns a handle of cuBLAS or cuDNN that ends inside a `DeviceGuard`, if ever.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

template <auto destroy>
struct DestroyOn {
  int device = 0;

  template <class T>
  void operator()(T* handle) const {
    clean_up_on(device, [&] { check(destroy(handle), "releasing a handle"); });
  }
};

/// Host memory that every GPU can reach, under the same address.
template <class T>
using Pinned = std::unique_ptr<T[], DestroyOn<cudaFreeHost>>;

/// The memory belongs to the context of `device`.
template <class T>
Pinned<T> allocate_pinned(int device, std::size_t count) {
  const DeviceGuard guard(device);
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocPortable | cudaHostAllocMapped), "cudaHostAlloc");
  return Pinned<T>(static_cast<T*>(memory), {device});
}

/// A point in a stream of one GPU. Until it is recorded, it counts as reached.
class Event {
 public:
  explicit Event(int device) {
    const DeviceGuard guard(device);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    event_ = {event, {device}};
  }

  void record(cudaStream_t stream) const {
    const DeviceGuard guard(device());
    check(cudaEventRecord(event_.get(), stream), "cudaEventRecord");
  }
  /// Holds back what is queued on `stream`, of any GPU, from now on, without blocking the host.
  void precede(cudaStream_t stream) const {
    const DeviceGuard guard(device());
    check(cudaStreamWaitEvent(stream, event_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
  }
  void wait() const {
    const DeviceGuard guard(device());
    check(cudaEventSynchronize(event_.get()), "cudaEventSynchronize");
  }
  bool reached() const {
    const DeviceGuard guard(device());
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) {
      forget_failure();
      return false;
    }
    check(status, "cudaEventQuery");
    return true;
  }

 private:
  int device() const { return event_.get_deleter().device; }

  std::unique_ptr<CUevent_st, DestroyOn<cudaEventDestroy>> event_;
};

/// A stream of one GPU. It does not wait for the default stream.
class Stream {
 public:
  /// Lower priorities run first. The runtime clamps them to what the GPU has.
  explicit Stream(int device, int priority = 0) : mark_(device) {
    const DeviceGuard guard(device);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "cudaStreamCreateWithPriority");
    stream_ = {stream, {device}};
  }

  cudaStream_t get() const { return stream_.get(); }

  /// What is queued here from now on runs after all that `other` holds now.
  void follow(const Stream& other) const {
    other.mark_.record(other.get());
    other.mark_.precede(get());
  }

  /// Blocks until all that is queued here has run.
  void wait() const {
    const DeviceGuard guard(stream_.get_deleter().device);
    check(cudaStreamSynchronize(get()), "cudaStreamSynchronize");
  }

 private:
  Event mark_;
  std::unique_ptr<CUstream_st, DestroyOn<cudaStreamDestroy>> stream_;
};

}  // namespace samegrad::detail::cuda
