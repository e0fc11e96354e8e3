// Losses for regression. The input and the target have one shape and are never broadcast; both get gradients. A 16-bit
// input gives a float loss, and its target may be float.
#pragma once

#include <cmath>

#include "samegrad/ops/loss_elementwise.hpp"

namespace samegrad {
namespace detail::fn {

/// The slope of the smooth L1 loss at the difference `d`.
SG_DETAIL_ANY_CALLEE
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V ramp(const V& d, const V& width) {
  return pick(d >= width && d > 0, splat<V>(1),
              pick(d <= -width && d < 0, splat<V>(-1), pick(width > 0, d / width, V{})));
}

/// `d`, kept within `limit` of zero. As in PyTorch, on the limit it is a constant.
SG_DETAIL_ANY_CALLEE
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V limited(const V& d, const V& limit) {
  return pick(d >= limit, limit, pick(d <= -limit, -limit, d));
}

}  // namespace detail::fn

// clang-format off
SG_DETAIL_SCALAR_FUNCTION(mse_loss, floats, (a - b) * (a - b), scaled(A | B, 2 * g * (a - b)),
                          scaled(A | B, 2 * g * (b - a)), none)
SG_DETAIL_SCALAR_FUNCTION(l1_loss, floats, math::fabs(a - b), plain(A | B, pick(a > b, g, pick(a < b, -g, K(0)))),
                          plain(A | B, pick(a > b, -g, pick(a < b, g, K(0)))), none)
SG_DETAIL_SCALAR_FUNCTION(smooth_l1_loss, floats,
                          math::fabs(a - b) < c ? (a - b) * (a - b) / (2 * c) : math::fabs(a - b) - c / 2,
                          scaled(A | B | C, g * ramp(a - b, c)), scaled(A | B | C, -g * ramp(a - b, c)), none)
SG_DETAIL_SCALAR_FUNCTION(huber_loss, floats,
                          math::fabs(a - b) < c ? (a - b) * (a - b) / 2 : c * (math::fabs(a - b) - c / 2),
                          scaled(A | B | C, g * limited(a - b, c)),
                          scaled(A | B | C, -g * limited(a - b, c)), none)
// clang-format on

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct SmoothL1Options {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

/// The squared difference. Like every loss, it throws if the shapes differ.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> mse_loss(const X& input, const Y& target, LossOptions options = {}) {
  return detail::elementwise_loss<detail::fn::mse_loss_fn>(
      detail::loss_terms("mse_loss", input.shape(), options.reduction), input, target);
}

/// The absolute difference.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> l1_loss(const X& input, const Y& target, LossOptions options = {}) {
  return detail::elementwise_loss<detail::fn::l1_loss_fn>(
      detail::loss_terms("l1_loss", input.shape(), options.reduction), input, target);
}

/// d^2 / (2 beta) for a difference d under `beta`, and |d| - beta / 2 beyond. A `beta` of 0 gives `l1_loss`.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> smooth_l1_loss(const X& input, const Y& target, SmoothL1Options options = {}) {
  if (!(options.beta >= 0) || std::isinf(options.beta)) {
    detail::fail("smooth_l1_loss", "beta must be finite and not negative, got ", options.beta);
  }
  return detail::elementwise_loss<detail::fn::smooth_l1_loss_fn>(
      detail::loss_terms("smooth_l1_loss", input.shape(), options.reduction, options.beta), input, target);
}

/// `delta` times the smooth L1 loss with that `beta`.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> huber_loss(const X& input, const Y& target, HuberOptions options = {}) {
  if (!(options.delta > 0)) detail::fail("huber_loss", "delta must be positive, got ", options.delta);
  return detail::elementwise_loss<detail::fn::huber_loss_fn>(
      detail::loss_terms("huber_loss", input.shape(), options.reduction, options.delta), input, target);
}

}  // namespace samegrad
