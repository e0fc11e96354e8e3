#include "samegrad/cuda.cuh"
#include "shared.hpp"

sg::Tensor<float, sg::Cpu> on_cpu_from_nvcc(const sg::Tensor<float, sg::Cpu>& x) { return gradient_at(x); }

sg::Tensor<float, sg::Cpu> on_gpu(const sg::Tensor<float, sg::Cpu>& x) {
  return gradient_at(x.to(sg::Cuda{0})).to(sg::Cpu{});
}

bool has_gpu() { return sg::cuda::is_available(); }

/// Brings the rest of the back end's state into this file, for the check of its symbols.
void use_libraries(const sg::detail::ConvForwardArgs<float>& convolution, const sg::detail::GemmArgs<float>& product) {
  const sg::detail::Exec<sg::Cuda> on{0};
  conv_forward(on, convolution);
  gemm(on, product);
  check_bounds(on, {});
}
