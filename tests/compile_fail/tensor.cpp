// Mistakes with tensors.
#include <cstdint>

#include "samegrad/samegrad.hpp"

namespace sg = samegrad;

void mistakes(sg::Tensor<float> x, sg::Tensor<float> y, [[maybe_unused]] sg::Tensor<double> wide,
              [[maybe_unused]] sg::Tensor<std::int64_t> labels, [[maybe_unused]] sg::Tensor<float, sg::Cuda> on_gpu) {
  x = y;
#ifdef CASE_two_dtypes  // error: the tensors have different dtypes
  x = x + wide;
#endif
#ifdef CASE_two_kinds_of_device  // error: the tensors are on different kinds of device
  x = x * on_gpu;
#endif
#ifdef CASE_silent_conversion  // error: conversions are written out
  x = wide;
#endif
#ifdef CASE_assignment_to_a_view  // error: write x[i].copy_(y)
  x[0] = y;
#endif
#ifdef CASE_assignment_of_a_number  // error: use x.fill_(value)
  x[0] = 1;
#endif
#ifdef CASE_assignment_to_a_gradient  // error: write x.set_grad(g)
  x.grad() = y;
#endif
#ifdef CASE_span_of_a_temporary  // error: would outlive a temporary tensor
  const std::span<const float> elements = as_span(y.contiguous());
#endif
#ifdef CASE_max_along_a_dimension  // error: write amax(x, dim) to reduce
  max(y, 0);
#endif
#ifdef CASE_integers_times_a_fraction  // error: an integer tensor cannot take a floating-point number
  labels = labels * 0.5;
#endif
#ifdef CASE_gradient_of_integers  // error: only floating-point tensors can have gradients
  labels.requires_grad_();
#endif
#ifdef CASE_condition_that_is_no_mask  // error: the condition of where must be a bool tensor
  x = where(x, x, y);
#endif
#ifdef CASE_cuda_without_its_header  // error: include <samegrad/cuda.cuh>
  on_gpu = sg::zeros<float>({2}, sg::Cuda{0});
#endif
}
