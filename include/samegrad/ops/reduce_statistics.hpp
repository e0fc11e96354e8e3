// Reductions that are made of others: variance, norms and log-sum-exp. The 16-bit types compute in float.
#pragma once

#include <algorithm>
#include <cmath>

#include "samegrad/expr/functions.hpp"
#include "samegrad/ops/reduce_extremes.hpp"

namespace samegrad {

struct VarianceOptions {
  /// Subtracted from the count before dividing.
  double correction = 1;
  bool keepdim = false;
};

// A power whose gradient at zero is zero, as that of a norm is taken to be.
// clang-format off
SG_DETAIL_SCALAR_FUNCTION(root, floats, uniform_power(a, b), a == 0 ? K(0) : g * b * uniform_power(a, b - 1), K(0), K(0))
// clang-format on

namespace detail {

template <TensorLike X>
auto widened(const X& x) {
  static_assert(holds<Floating<ElementOf<X>>>,
                "samegrad: this function needs a floating-point tensor; use sg::cast<float>(x)");
  return cast<Wide<ElementOf<X>>>(x);
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> variance(const char* op, const Tensor<T, D>& x, const Shape& dims,
                                        VarianceOptions options) {
  const auto count = static_cast<double>(ReducedShape(op, x.shape(), dims, false).count);
  // The deviations add up to zero, so the mean has no part in the gradient.
  return sum(square(x - mean(x.detach(), dims, true)), dims, options.keepdim) /
         std::max(count - options.correction, 0.0);
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> vector_norm(const Tensor<T, D>& x, double p, const Shape& dims, bool keepdim) {
  const ReducedShape checked("norm", x.shape(), dims, keepdim);
  if (std::isnan(p)) fail("norm", "p cannot be NaN");
  if (std::isinf(p)) {
    const Tensor<T, D> size = abs(x);
    return p > 0 ? extreme<true>("norm", size, dims, keepdim) : extreme<false>("norm", size, dims, keepdim);
  }
  if (p == 0) return sum(where(x == 0, abs(x), 1), dims, keepdim);
  return expression<fn::root_fn>(sum(pow(abs(x), p), dims, keepdim), 1 / p);
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> log_sum_exp(const Tensor<T, D>& x, const Shape& dims, bool keepdim) {
  const ReducedShape plan("logsumexp", x.shape(), dims, keepdim);
  if (plan.count == 0) return log(sum(x, dims, keepdim));
  const Tensor<T, D> top = amax(x.detach(), dims, true);
  const Tensor<T, D> shift = where(isinf(top), 0, top);
  return log(sum(exp(x - shift), dims, keepdim)) + shift.reshape(plan.result);
}

}  // namespace detail

/// Over one dimension, several or, by default, all.
template <TensorLike X>
detail::TensorOf<X> var(const X& x, const Shape& dims = {}, VarianceOptions options = {}) {
  return cast<detail::ElementOf<X>>(detail::variance("var", detail::widened(x), dims, options));
}

template <TensorLike X>
detail::TensorOf<X> std(const X& x, const Shape& dims = {}, VarianceOptions options = {}) {
  return cast<detail::ElementOf<X>>(
      detail::expression<detail::fn::root_fn>(detail::variance("std", detail::widened(x), dims, options), 0.5));
}

/// The vector p-norm, where `p` may be 0 or infinite.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
detail::TensorOf<X> norm(const X& x, double p = 2, const Shape& dims = {}, K options = {}) {
  return cast<detail::ElementOf<X>>(detail::vector_norm(detail::widened(x), p, dims, detail::keeps(options)));
}

/// log(sum(exp(x))), without overflow.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
detail::TensorOf<X> logsumexp(const X& x, const Shape& dims = {}, K options = {}) {
  return cast<detail::ElementOf<X>>(detail::log_sum_exp(detail::widened(x), dims, detail::keeps(options)));
}

}  // namespace samegrad
