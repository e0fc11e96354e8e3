// Each thread's stack of contexts, which the driver and the runtime share.
#include <cuda.h>

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "machine.hpp"

struct CUctx_st {};

namespace test::emulator {
namespace {

std::array<CUctx_st, gpus> primary_contexts;

// With no destructor, since tensors in static storage are freed after the main thread's objects are.
thread_local std::array<int, 16> current_gpus;
thread_local std::size_t depth = 0;

void push(int device) {
  const auto held = lock();
  ++totals.made_current.at(static_cast<std::size_t>(device));
  current_gpus.at(depth++) = device;
}

CUresult get_error_string(CUresult /*error*/, const char** text) { return *text = "an emulated failure", CUDA_SUCCESS; }
CUresult get_device(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult retain_primary_context(CUcontext* context, CUdevice device) {
  if (device == occupied_gpu) return CUDA_ERROR_OUT_OF_MEMORY;
  return *context = &primary_contexts.at(static_cast<std::size_t>(device)), CUDA_SUCCESS;
}
CUresult push_context(CUcontext context) {
  return push(static_cast<int>(context - primary_contexts.data())), CUDA_SUCCESS;
}
CUresult pop_context(CUcontext* context) {
  *context = &primary_contexts.at(static_cast<std::size_t>(current_device()));
  return --depth, CUDA_SUCCESS;
}

}  // namespace

int current_device() {
  require(depth > 0, "a call that needs a context is made while no GPU is current");
  return current_gpus[depth - 1];
}

std::vector<int> context_stack() { return {current_gpus.begin(), current_gpus.begin() + depth}; }

extern "C" {

cudaError_t cudaGetDevice(int* device) { return *device = depth > 0 ? current_device() : 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  if (depth > 0) --depth;
  return push(device), cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  std::map<std::string_view, void*> functions{
      {"cuGetErrorString", reinterpret_cast<void*>(get_error_string)},
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_primary_context)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
  return *address = functions[name], cudaSuccess;
}

}  // extern "C"
}  // namespace test::emulator
