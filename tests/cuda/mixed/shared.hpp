// Library code that both compilers instantiate, so that the linker must choose between their copies.
#pragma once

#include <vector>

#include "samegrad/samegrad.hpp"

namespace sg = samegrad;

template <class D>
sg::Tensor<float, D> gradient_at(const sg::Tensor<float, D>& start) {
  sg::Tensor x = start.detach();
  x.requires_grad_();
  sum(x * x + relu(x)).backward();
  return *x.grad();
}

sg::Tensor<float, sg::Cpu> on_cpu_from_nvcc(const sg::Tensor<float, sg::Cpu>& x);
sg::Tensor<float, sg::Cpu> on_gpu(const sg::Tensor<float, sg::Cpu>& x);
bool has_gpu();
