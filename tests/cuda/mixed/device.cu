#include "samegrad/cuda.cuh"
#include "shared.hpp"

sg::Tensor<float, sg::Cpu> on_cpu_from_nvcc(const sg::Tensor<float, sg::Cpu>& x) { return gradient_at(x); }

sg::Tensor<float, sg::Cpu> on_gpu(const sg::Tensor<float, sg::Cpu>& x) {
  return gradient_at(x.to(sg::Cuda{0})).to(sg::Cpu{});
}

bool has_gpu() { return sg::cuda::is_available(); }
