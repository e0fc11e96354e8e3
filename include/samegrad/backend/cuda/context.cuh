// What the library keeps for each GPU.
//
// All work on a GPU goes to one stream. That alone orders kernels, copies and the reuse of memory.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>

#include "samegrad/backend/cuda/handles.cuh"
#include "samegrad/core/device.hpp"

namespace samegrad {
namespace detail::cuda {

/// The one `T` of `device`, made from the index at first use, with that GPU current. It is never destroyed, so tensors
/// in static storage may outlive `main`. Shared libraries share it only if `T` and its arguments are
/// `SG_DETAIL_SHARED`.
template <class T>
SG_DETAIL_SHARED SG_DETAIL_OUTLINE T& on_device(int device) {
  static std::array<std::atomic<T*>, max_devices> all{};
  static std::mutex making;
  std::atomic<T*>& one = all[static_cast<std::size_t>(device)];
  if (one.load() == nullptr) {
    const DeviceGuard guard(device);
    const std::lock_guard lock(making);
    if (one.load() == nullptr) one.store(new T(device));
  }
  return *one.load();
}

struct SG_DETAIL_SHARED Context {
  explicit Context(int device) : stream(device) {}

  Stream stream;
  std::atomic<bool> is_handed_out{false};
};

inline const Stream& stream_of(int device) { return on_device<Context>(device).stream; }

/// Held while work is put on the stream of `device`.
class [[nodiscard]] StreamGuard {
 public:
  SG_DETAIL_OUTLINE explicit StreamGuard(int device) : device_(device) {
    const Context& context = on_device<Context>(device);
    stream_ = context.stream.get();
    if (!context.is_handed_out) return;
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream_, &capture), "cudaStreamIsCapturing");
    if (capture == cudaStreamCaptureStatusNone) return;
    fail(text("cuda:", device),
         "tensor operations cannot be captured in a CUDA graph: a replay would draw the same "
         "random numbers, and upload from memory that has been reused");
  }

  cudaStream_t stream() const { return stream_; }

 private:
  DeviceGuard device_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace detail::cuda

namespace cuda {

/// The stream of all the library's work on `device`, which this also makes the CUDA runtime's current one. A kernel
/// launched there is in order with tensor operations.
inline cudaStream_t current_stream(Cuda device = {}) {
  auto& context = detail::cuda::on_device<detail::cuda::Context>(device.index());
  detail::cuda::check(cudaSetDevice(device.index()), "cudaSetDevice");
  context.is_handed_out = true;
  return context.stream.get();
}

}  // namespace cuda
}  // namespace samegrad
