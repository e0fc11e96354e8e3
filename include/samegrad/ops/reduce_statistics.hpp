// Reductions that are made of others: variance, norms and log-sum-exp. The 16-bit types compute in float.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "samegrad/expr/functions.hpp"
#include "samegrad/ops/reduce_extremes.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad {

struct VarianceOptions {
  /// Subtracted from the count before dividing.
  double correction = 1;
  bool keepdim = false;
};

// A power whose gradient at zero is zero, as that of a norm is taken to be.
// clang-format off
SG_DETAIL_SCALAR_FUNCTION(root, floats, uniform_power(a, b),
                          scaled(A | B, pick(a == 0, K(0), g * b * uniform_power(a, b - 1))), none, none)
// Likewise a logarithm, so that logsumexp has a finite gradient where every term is minus infinity.
SG_DETAIL_SCALAR_FUNCTION(log_of_sum, floats, math::log(a), scaled(A, pick(a == 0, K(0), g / a)), none, none)
// `a` if it is finite, not 0, and outside the range from `b` to `c`; and otherwise 1.
SG_DETAIL_SCALAR_FUNCTION(unit, floats, (a > 0 && a < b) || (a > c && a < K(__builtin_huge_val())) ? a : K(1), none,
                          none, none)
// The magnitude of `a`, or `a` itself if `b` is not 0. An even power must not go through the kink at zero.
SG_DETAIL_SCALAR_FUNCTION(abs_unless, floats, b != 0 ? a : math::fabs(a),
                          plain(A | B, pick(b != 0 || a > 0, g, pick(a < 0, -g, K(0)))), none, none)
// `clamp` for a value that only rounding takes past its bounds, and whose derivatives are therefore still its own.
SG_DETAIL_SCALAR_FUNCTION(bounded, floats, smaller(larger(a, b), c), passed, none, none)
// clang-format on

namespace detail {

template <TensorLike X>
auto widened(const X& x) {
  static_assert(holds<Floating<ElementOf<X>>>,
                "samegrad: this function needs a floating-point tensor; use sg::cast<float>(x)");
  return cast<Wide<ElementOf<X>>>(x);
}

template <class T>
struct MagnitudeFunctor {
  using Compute = T;
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  static constexpr bool simd = true;

  template <class V>
  SG_HOST_DEVICE void operator()(const V* in, V* out) const {
    out[0] = math::fabs(in[0]);
  }
};

/// What to divide by before taking powers `p`, in the shape `plan.kept`: the magnitude whose power is the largest, if
/// that would overflow or vanish, and otherwise 1.
template <class T, class D>
Tensor<T, D> unit_for_powers(const char* op, const Tensor<T, D>& x, const ReducedShape& plan, double p) {
  if (plan.count == 0) return ones<T>(plan.kept, x.device());
  const Array& a = array_of(x);
  const Array size = p > 0 ? fold_extremes<true, T, D, MagnitudeFunctor<T>>(op, a, plan)
                           : fold_extremes<false, T, D, MagnitudeFunctor<T>>(op, a, plan);
  const double most = math::pow(2., std::numeric_limits<T>::max_exponent * std::min(0.625 / std::abs(p), 0.99));
  return expression<fn::unit_fn>(wrap<T, D>(size), 1 / most, most);
}

/// The variance, or its root.
template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> variance(const char* op, const Tensor<T, D>& x, const Shape& dims,
                                        VarianceOptions options, bool root) {
  const ReducedShape plan(op, x.shape(), dims, options.keepdim);
  // No more than it takes, since the variance's gradient passes through the unit's square.
  Tensor<T, D> unit = pow(unit_for_powers(op, x, plan, 2), 0.75);
  if (!root) unit = clamp_min(unit, 1);
  const Tensor<T, D> squares = sum(square((x - mean(x, dims, true)) / unit), dims, options.keepdim);
  const double count = std::max(static_cast<double>(plan.count) - options.correction, 0.0);
  unit = unit.reshape(plan.result);
  if (root) return expression<fn::root_fn>(squares / count, 0.5) * unit;
  return squares / count * unit * unit;
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> vector_norm(const Tensor<T, D>& x, double p, const Shape& dims, bool keepdim) {
  const ReducedShape plan("norm", x.shape(), dims, keepdim);
  if (std::isnan(p)) fail("norm", "p cannot be NaN");
  if (std::isinf(p)) {
    const Tensor<T, D> size = abs(x);
    return p > 0 ? extreme<true>("norm", size, dims, keepdim) : extreme<false>("norm", size, dims, keepdim);
  }
  if (p == 0) return sum(where(x == 0, abs(x), 1), dims, keepdim);
  const Tensor<T, D> unit = unit_for_powers("norm", x, plan, p);
  const Tensor<T, D> powers =
      sum(pow(expression<fn::abs_unless_fn>(x / unit, std::fmod(p, 2) == 0 ? 1 : 0), p), dims, keepdim);
  return expression<fn::root_fn>(powers, 1 / p) * unit.reshape(plan.result);
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> log_sum_exp(const Tensor<T, D>& x, const Shape& dims, bool keepdim) {
  const ReducedShape plan("logsumexp", x.shape(), dims, keepdim);
  if (plan.count == 0) return log(sum(x, dims, keepdim));
  const Tensor<T, D> top = amax(x.detach(), dims, true);
  const Tensor<T, D> shift = where(isinf(top), 0, top);
  return expression<fn::log_of_sum_fn>(sum(exp(x - shift), dims, keepdim)) + shift.reshape(plan.result);
}

}  // namespace detail

/// Over one dimension, several or, by default, all.
template <TensorLike X>
detail::TensorOf<X> var(const X& x, const Shape& dims = {}, VarianceOptions options = {}) {
  return cast<detail::ElementOf<X>>(detail::variance("var", detail::widened(x), dims, options, false));
}

template <TensorLike X>
detail::TensorOf<X> std(const X& x, const Shape& dims = {}, VarianceOptions options = {}) {
  return cast<detail::ElementOf<X>>(detail::variance("std", detail::widened(x), dims, options, true));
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
