// Layers that normalise each sample by itself.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/group_norm.hpp"
#include "samegrad/ops/layer_norm.hpp"

namespace samegrad::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// Normalises over the last dimensions, which are `normalized_shape`: one number, or several in braces.
template <class P, class D>
struct LayerNorm final {
  Parameter<P, D> weight;
  Parameter<P, D> bias;
  Shape normalized_shape;
  double eps;
  SG_MODULE(weight, bias, normalized_shape, eps)

  explicit LayerNorm(const Shape& shape, const LayerNormOptions& options = {})
      : weight(detail::new_parameter<P, D>("LayerNorm", shape, options.elementwise_affine)),
        bias(detail::new_parameter<P, D>("LayerNorm", shape, options.elementwise_affine && options.bias)),
        normalized_shape(shape),
        eps(options.eps) {
    detail::check_norm_eps("LayerNorm", eps);
    reset_parameters();
  }

  void reset_parameters() { detail::reset_affine(weight, bias); }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    using W = detail::Wide<Weight<P>>;
    return layer_norm(x, normalized_shape, detail::cast_if_present<W>(weight), detail::cast_if_present<W>(bias), eps);
  }

  std::string extra_repr() const { return detail::text(normalized_shape, detail::unless_usual("eps", eps, 1e-5)); }
};

struct RMSNormOptions {
  std::optional<double> eps = std::nullopt;  ///< see `rms_norm`
  bool elementwise_affine = true;
};

/// `LayerNorm` with no mean and no bias (Zhang and Sennrich, 2019).
template <class P, class D>
struct RMSNorm final {
  Parameter<P, D> weight;
  Shape normalized_shape;
  std::optional<double> eps;
  SG_MODULE(weight, normalized_shape, eps)

  explicit RMSNorm(const Shape& shape, const RMSNormOptions& options = {})
      : weight(detail::new_parameter<P, D>("RMSNorm", shape, options.elementwise_affine)),
        normalized_shape(shape),
        eps(options.eps) {
    detail::check_norm_eps("RMSNorm", eps.value_or(0));
    reset_parameters();
  }

  void reset_parameters() { detail::reset_affine(weight, {}); }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    return rms_norm(x, normalized_shape, detail::cast_if_present<detail::Wide<Weight<P>>>(weight), eps);
  }

  std::string extra_repr() const { return detail::text(normalized_shape, eps ? detail::text(", eps=", *eps) : ""); }
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// Normalises each of `num_groups` groups of the channels of [N, num_channels, ...] (Wu and He, 2018).
template <class P, class D>
struct GroupNorm final {
  Parameter<P, D> weight;
  Parameter<P, D> bias;
  std::int64_t num_groups;
  std::int64_t num_channels;
  double eps;
  SG_MODULE(weight, bias, num_groups, num_channels, eps)

  GroupNorm(detail::Count groups, detail::Count channels, const GroupNormOptions& options = {})
      : weight(detail::new_parameter<P, D>("GroupNorm", channels.value, options.affine)),
        bias(detail::new_parameter<P, D>("GroupNorm", channels.value, options.affine)),
        num_groups(groups.value),
        num_channels(channels.value),
        eps(options.eps) {
    if (num_groups < 1 || num_channels % num_groups != 0) {
      detail::fail("GroupNorm", num_channels, " channels do not divide into ", num_groups, " groups");
    }
    detail::check_norm_eps("GroupNorm", eps);
    reset_parameters();
  }

  void reset_parameters() { detail::reset_affine(weight, bias); }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    using W = detail::Wide<Weight<P>>;
    return group_norm(x, num_groups, detail::cast_if_present<W>(weight), detail::cast_if_present<W>(bias), eps);
  }

  std::string extra_repr() const {
    return detail::text(num_groups, ", ", num_channels, detail::unless_usual("eps", eps, 1e-5));
  }
};

}  // namespace samegrad::nn
