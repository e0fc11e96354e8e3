// The CUDA runtime's statuses as exceptions.
#pragma once

#include <cuda_runtime.h>

#include <string>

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

}  // namespace samegrad::detail::cuda
