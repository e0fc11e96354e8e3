// What the library keeps for each GPU, and the places where the host waits for one.
//
// All work on a GPU goes to one stream. That alone orders kernels, copies and the reuse of memory.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/backend/cuda/handles.cuh"
#include "samegrad/core/device.hpp"

namespace samegrad {
namespace detail::cuda {

struct Census {
  int count = 0;
  cudaError_t status = cudaSuccess;
};

inline const Census& census() {
  static const Census taken = [] {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    forget_failure();
    return Census{status == cudaSuccess ? count : 0, status};
  }();
  return taken;
}

/// Makes `device` the CUDA runtime's current one, and leaves it so: going back could open a GPU that nobody uses.
inline void select(int device) {
  const Census& gpus = census();
  if (gpus.count == 0) {
    fail(text("cuda:", device), "there is no usable GPU: the CUDA runtime says \"", cudaGetErrorString(gpus.status),
         "\"; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (device >= gpus.count) {
    fail(text("cuda:", device), "there is no such GPU: this process sees ", gpus.count, ", numbered from 0");
  }
  check(cudaSetDevice(device), "cudaSetDevice");
}

/// Selects `device` and gives its one `T`, made from the index at first use. It is never destroyed, so tensors in
/// static storage may outlive `main`.
template <class T>
SG_DETAIL_OUTLINE T& on_device(int device) {
  static std::array<std::atomic<T*>, max_devices> all{};
  static std::mutex making;
  select(device);
  std::atomic<T*>& one = all[static_cast<std::size_t>(device)];
  if (one.load() == nullptr) {
    const std::lock_guard lock(making);
    if (one.load() == nullptr) one.store(new T(device));
  }
  return *one.load();
}

struct Context {
  explicit Context(int /*device*/) {}

  Stream stream;
};

/// Selects `device` and gives its stream.
inline const Stream& stream_of(int device) { return on_device<Context>(device).stream; }

/// Knows of failures that could not be thrown when they happened, since the host had gone on.
class Monitor {
 public:
  /// Throws if what the host is about to read from `device` cannot be trusted.
  virtual void report(int device) = 0;

 protected:
  ~Monitor() = default;
};

class Monitors {
 public:
  static Monitors& instance() {
    static auto* const monitors = new Monitors;
    return *monitors;
  }

  void add(Monitor* monitor) {
    const std::lock_guard lock(mutex_);
    all_.push_back(monitor);
  }
  void remove(Monitor* monitor) {
    const std::lock_guard lock(mutex_);
    std::erase(all_, monitor);
  }
  /// For a monitor that ends before its failure was thrown: the next read throws it.
  void bequeath(const std::string& failure) {
    const std::lock_guard lock(mutex_);
    bequest_ = failure;
  }
  void report(int device) {
    const std::lock_guard lock(mutex_);
    if (!bequest_.empty()) throw Error(std::exchange(bequest_, {}));
    for (Monitor* monitor : all_) monitor->report(device);
  }

 private:
  std::mutex mutex_;
  std::vector<Monitor*> all_;
  std::string bequest_;
};

inline void synchronize(int device) {
  check(cudaStreamSynchronize(stream_of(device).get()), "cudaStreamSynchronize");
  Monitors::instance().report(device);
}

inline std::atomic<bool> tf32_allowed{false};

}  // namespace detail::cuda

namespace cuda {

/// The number of GPUs that this process can use: 0 with no driver.
inline int device_count() { return detail::cuda::census().count; }
inline bool is_available() { return device_count() > 0; }

/// Waits for the work queued on `device`, and throws if any of it failed.
inline void synchronize(Cuda device = {}) { detail::cuda::synchronize(device.index()); }

/// The stream of all the library's work on `device`, which this also makes the CUDA runtime's current one. A kernel
/// launched there is in order with tensor operations.
inline cudaStream_t current_stream(Cuda device = {}) { return detail::cuda::stream_of(device.index()).get(); }

/// Whether float products and convolutions may round their inputs to TF32, for speed. Off to begin with.
inline bool allow_tf32() { return detail::cuda::tf32_allowed.load(); }
inline void set_allow_tf32(bool allow) { detail::cuda::tf32_allowed.store(allow); }

}  // namespace cuda
}  // namespace samegrad
