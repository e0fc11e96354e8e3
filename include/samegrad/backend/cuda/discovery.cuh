// The GPUs that this process can see. Counting them opens none.
#pragma once

#include "samegrad/backend/cuda/status.cuh"

namespace samegrad {
namespace detail::cuda {

struct VisibleGpus {
  int count = 0;
  cudaError_t status = cudaSuccess;  ///< why there are none
};

SG_DETAIL_SHARED inline const VisibleGpus& visible_gpus() {
  static const VisibleGpus found = [] {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    forget_failure();
    return VisibleGpus{status == cudaSuccess ? count : 0, status};
  }();
  return found;
}

inline void check_exists(int device) {
  const VisibleGpus& gpus = visible_gpus();
  if (gpus.count == 0) {
    fail(text("cuda:", device), "there is no usable GPU: the CUDA runtime says \"", cudaGetErrorString(gpus.status),
         "\"; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (device >= gpus.count) {
    fail(text("cuda:", device), "there is no such GPU: this process sees ", gpus.count, ", numbered from 0");
  }
}

}  // namespace detail::cuda

namespace cuda {

/// The number of GPUs that this process can use: 0 with no driver.
inline int device_count() { return detail::cuda::visible_gpus().count; }
inline bool is_available() { return device_count() > 0; }

}  // namespace cuda
}  // namespace samegrad
