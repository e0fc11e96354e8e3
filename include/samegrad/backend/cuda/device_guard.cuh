// Makes a GPU current for a scope, which every call into NVIDIA's libraries needs.
//
// `cudaSetDevice` cannot undo itself. A thread that has chosen no GPU reports device 0, and going back to that would
// create a context there, of some hundred megabytes, in every rank of a job. The driver's stack of contexts, whose top
// the runtime uses, can be empty again.
#pragma once

#include <cudaTypedefs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <string>
#include <vector>

#include "samegrad/backend/cuda/discovery.cuh"
#include "samegrad/core/device.hpp"

namespace samegrad::detail::cuda {

/// The GPUs' primary contexts, which the runtime shares. They are never released.
class PrimaryContexts {
 public:
  SG_DETAIL_SHARED static PrimaryContexts& instance() {
    static PrimaryContexts contexts;
    return contexts;
  }

  void push(int device) { succeed(push_(open(device)), device, "cuCtxPushCurrent"); }
  void pop() const {
    CUcontext popped = nullptr;
    static_cast<void>(pop_(&popped));
  }

  /// The GPUs that the library has used.
  std::vector<int> opened() const {
    std::vector<int> devices;
    for (int device = 0; device < visible_gpus().count; ++device) {
      if (contexts_[static_cast<std::size_t>(device)].load() != nullptr) devices.push_back(device);
    }
    return devices;
  }

 private:
  /// Through the runtime, so that a program needs no driver to link or to start.
  template <class Function>
  static Function find(const char* name) {
    constexpr unsigned version = 12000;
    void* address = nullptr;
    cudaDriverEntryPointQueryResult result{};
    check(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, &result),
          "cudaGetDriverEntryPointByVersion");
    if (address == nullptr) fail("cuda", "the driver has no ", name);
    return reinterpret_cast<Function>(address);
  }

  void succeed(CUresult result, int device, const char* call) const {
    if (result == CUDA_SUCCESS) return;
    const char* reason = nullptr;
    describe_(result, &reason);
    const std::string message = text("cuda:", device, ": ", call, ": ", reason != nullptr ? reason : "unknown error");
    if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
    throw Error(message);
  }

  /// Threads that race here are given the same context.
  CUcontext open(int device) {
    std::atomic<CUcontext>& known = contexts_[static_cast<std::size_t>(device)];
    CUcontext context = known.load();
    if (context != nullptr) return context;
    CUdevice handle = 0;
    succeed(get_device_(&handle, device), device, "cuDeviceGet");
    succeed(retain_(&context, handle), device, "cuDevicePrimaryCtxRetain");
    known.store(context);
    return context;
  }

  PFN_cuGetErrorString_v6000 describe_ = find<PFN_cuGetErrorString_v6000>("cuGetErrorString");
  PFN_cuDeviceGet_v2000 get_device_ = find<PFN_cuDeviceGet_v2000>("cuDeviceGet");
  PFN_cuDevicePrimaryCtxRetain_v7000 retain_ = find<PFN_cuDevicePrimaryCtxRetain_v7000>("cuDevicePrimaryCtxRetain");
  PFN_cuCtxPushCurrent_v4000 push_ = find<PFN_cuCtxPushCurrent_v4000>("cuCtxPushCurrent");
  PFN_cuCtxPopCurrent_v4000 pop_ = find<PFN_cuCtxPopCurrent_v4000>("cuCtxPopCurrent");
  std::array<std::atomic<CUcontext>, max_devices> contexts_{};
};

/// Makes `device` current on this thread, and at its end whatever was before, which may be no GPU.
class [[nodiscard]] DeviceGuard {
 public:
  SG_DETAIL_OUTLINE explicit DeviceGuard(int device) {
    check_exists(device);
    // This fails once the runtime has shut down at exit, after which the driver's functions may be gone.
    int current = 0;
    check(cudaGetDevice(&current), "cudaGetDevice");
    PrimaryContexts::instance().push(device);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  SG_DETAIL_OUTLINE ~DeviceGuard() { PrimaryContexts::instance().pop(); }
};

/// Runs `call` with `device` current, from a destructor. That fails only once the GPU or the runtime is gone, which the
/// next checked call reports.
template <class Call>
void clean_up_on(int device, const Call& call) noexcept {
  try {
    const DeviceGuard guard(device);
    call();
  } catch (const Error&) {
  }
}

}  // namespace samegrad::detail::cuda
