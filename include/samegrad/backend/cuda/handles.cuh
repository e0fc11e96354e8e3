// The CUDA runtime's statuses as exceptions, and owners for its streams, events and pinned memory.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "samegrad/core/error.hpp"

namespace samegrad::detail::cuda {

/// The runtime keeps a failure until it is asked for it, and other libraries would take it for their own.
inline void forget_failure() { static_cast<void>(cudaGetLastError()); }

[[noreturn]] SG_DETAIL_OUTLINE inline void raise(cudaError_t status, const char* call) {
  forget_failure();
  const std::string message = text(call, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  const bool wrong_build = status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  throw Error(message + (wrong_build ? "; compile for this GPU, with nvcc -arch=native" : ""));
}

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) raise(status, call);
}

template <auto destroy>
struct Destroy {
  template <class T>
  void operator()(T* handle) const {
    static_cast<void>(destroy(handle));
  }
};

/// Owns a handle of one of NVIDIA's libraries.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

/// Host memory that every GPU can reach, under the same address.
template <class T>
using Pinned = std::unique_ptr<T[], Destroy<cudaFreeHost>>;

template <class T>
Pinned<T> allocate_pinned(std::size_t count) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocPortable | cudaHostAllocMapped), "cudaHostAlloc");
  return Pinned<T>(static_cast<T*>(memory));
}

/// A point in a stream of the GPU that was current when this was made. Until it is recorded, it counts as reached.
class Event {
 public:
  Event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    event_.reset(event);
  }

  void record(cudaStream_t stream) const { check(cudaEventRecord(event_.get(), stream), "cudaEventRecord"); }
  /// Holds back what is queued on `stream` from now on, without blocking the host.
  void precede(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
  }
  void wait() const { check(cudaEventSynchronize(event_.get()), "cudaEventSynchronize"); }
  bool reached() const {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) {
      forget_failure();
      return false;
    }
    check(status, "cudaEventQuery");
    return true;
  }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

/// A stream of the GPU that was current when this was made. It does not wait for the default stream.
class Stream {
 public:
  /// Lower priorities run first. The runtime clamps them to what the GPU has.
  explicit Stream(int priority = 0) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "cudaStreamCreateWithPriority");
    stream_.reset(stream);
  }

  cudaStream_t get() const { return stream_.get(); }

  /// What is queued here from now on runs after all that `other` holds now.
  void follow(const Stream& other) const {
    other.mark_.record(other.get());
    other.mark_.precede(get());
  }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event mark_;
};

}  // namespace samegrad::detail::cuda
