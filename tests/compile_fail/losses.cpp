// Mistakes with losses.
#include <cstdint>

#include "samegrad/samegrad.hpp"

namespace sg = samegrad;

void mistakes(sg::Tensor<float> x, [[maybe_unused]] sg::Tensor<double> wide, sg::Tensor<std::int64_t> labels) {
  cross_entropy(x, labels);
#ifdef CASE_target_of_another_dtype  // error: the tensors have different dtypes
  mse_loss(x, wide);
#endif
#ifdef CASE_floating_labels  // error: labels are integers
  nll_loss(x, x);
#endif
#ifdef CASE_arguments_swapped  // error: this operation needs a floating-point tensor
  cross_entropy(labels, x);
#endif
}
