// Losses between probabilities, element by element. Shapes, dtypes and gradients are as in `loss_distances.hpp`.
#pragma once

#include <cstdint>

#include "samegrad/core/bounds.hpp"
#include "samegrad/ops/loss_elementwise.hpp"
#include "samegrad/tensor/array/map.hpp"

namespace samegrad {

// clang-format off
SG_DETAIL_SCALAR_FUNCTION(bce_with_logits, floats, (1 - b) * log1p_exp(a) + c * b * log1p_exp(-a),
                          scaled(A | B | C, g * ((1 - b) * logistic(a) - c * b * logistic(-a))),
                          scaled(A | C, g * (c * log1p_exp(-a) - log1p_exp(a))), none)
SG_DETAIL_SCALAR_FUNCTION(bce, floats, (b - 1) * larger(math::log1p(-a), K(-100)) - b * larger(math::log(a), K(-100)),
                          scaled(A | B, g * (a - b) / larger((1 - a) * a, K(1e-12))),
                          scaled(A, g * (log1p(-a) - log(a))), none)
SG_DETAIL_SCALAR_FUNCTION(kl_div, floats, b == 0 ? K(0) : b * (math::log(b) - a), scaled(B, -g * b),
                          scaled(A | B, g * (log(b) + 1 - a)), none)
SG_DETAIL_SCALAR_FUNCTION(kl_div_of_logs, floats, math::exp(b) == 0 ? K(0) : math::exp(b) * (b - a),
                          scaled(B, -g * exp(b)), scaled(A | B, pick(exp(b) == 0, K(0), g * exp(b) * (b - a + 1))),
                          none)
// clang-format on

/// `T` is the dtype of the loss.
template <class T, class D = Cpu>
struct BceOptions {
  /// Multiplies the terms, and is broadcast to their shape.
  Tensor<T, D> weight = {};
  Reduction reduction = Reduction::mean;
};

template <class T, class D = Cpu>
struct BceWithLogitsOptions {
  /// Multiplies the terms, and is broadcast to their shape.
  Tensor<T, D> weight = {};
  Reduction reduction = Reduction::mean;
  /// Likewise, for the part of each term that a positive target gives.
  Tensor<T, D> pos_weight = {};
};

struct KlDivOptions {
  /// `batchmean` gives the divergence of the mathematical definition.
  Reduction reduction = Reduction::mean;
  /// The target holds logarithms too.
  bool log_target = false;
};

namespace detail {

inline const Array& term_weights(const char* op, const char* name, const AnyTensor& weight, const Shape& shape) {
  const Array& a = constant_weight(op, name, weight);
  if (!broadcasts_to(a.shape, shape))
    fail(op, "the ", name, " of shape ", a.shape, " does not broadcast to the input's ", shape);
  return a;
}

/// NaN gives 0, so that an overflow reaches the gradient scaler.
template <class T>
struct RoundOutwards {
  using Compute = Wide<T>;
  using Inputs = Types<T>;
  using Outputs = Types<std::int64_t>;
  static constexpr bool simd = false;

  SG_HOST_DEVICE void operator()(const Compute* in, Compute* out) const {
    out[0] = in[0] < 0 ? math::floor(in[0]) : in[0] > 0 ? math::ceil(in[0]) : 0;
  }
};

/// As integers, since a GPU can report those without stalling.
template <class T, class D>
SG_DETAIL_OUTLINE void check_probabilities(const char* op, const Array& a) {
  const BoundsRule rule{.op = op, .noun = "an input that rounds outwards to", .low = 0, .high = 2};
  over_rows(op, {rows(a, a.axis)}, {}, {}, [&](const Shard& shard) {
    const Array rounded = map_arrays<D>(op, RoundOutwards<T>{}, shard.in(0));
    const Bounds bounds{.rule = rule, .values = rounded.data<std::int64_t>(), .count = rounded.numel()};
    check_bounds(Exec<D>{shard.device}, bounds);
  });
}

}  // namespace detail

/// The binary cross-entropy of sigmoid(input), with no overflow. The target may lie outside [0, 1].
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> binary_cross_entropy_with_logits(
    const X& input, const Y& target, const BceWithLogitsOptions<detail::WideOf<X>, detail::DeviceOf<X>>& options = {}) {
  const char* op = "binary_cross_entropy_with_logits";
  const Shape shape = input.shape();
  return detail::elementwise_loss<detail::fn::bce_with_logits_fn, true>(
      detail::loss_terms(op, shape, options.reduction, 1, detail::term_weights(op, "weight", options.weight, shape),
                         detail::term_weights(op, "pos_weight", options.pos_weight, shape)),
      input, target);
}

/// -target log(input) - (1 - target) log(1 - input), with no logarithm under -100. Throws for an input outside [0, 1].
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> binary_cross_entropy(const X& input, const Y& target,
                                             const BceOptions<detail::WideOf<X>, detail::DeviceOf<X>>& options = {}) {
  const char* op = "binary_cross_entropy";
  const Shape shape = input.shape();
  if constexpr (Floating<detail::ElementOf<X>>) {
    detail::check_probabilities<detail::ElementOf<X>, detail::DeviceOf<X>>(op, array_of(detail::evaluated(input)));
  }
  return detail::elementwise_loss<detail::fn::bce_fn, true>(
      detail::loss_terms(op, shape, options.reduction, 0, detail::term_weights(op, "weight", options.weight, shape)),
      input, target);
}

/// target (log(target) - input), for an `input` of log-probabilities. A target of probability 0 adds 0.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> kl_div(const X& input, const Y& target, KlDivOptions options = {}) {
  const detail::LossTerms terms = detail::loss_terms("kl_div", input.shape(), options.reduction);
  return options.log_target ? detail::elementwise_loss<detail::fn::kl_div_of_logs_fn>(terms, input, target)
                            : detail::elementwise_loss<detail::fn::kl_div_fn>(terms, input, target);
}

}  // namespace samegrad
