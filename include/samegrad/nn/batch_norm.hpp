// Batch normalisation layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/batch_norm.hpp"

namespace samegrad::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// With `std::nullopt`, the running statistics are the plain average over all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  /// Otherwise there are no buffers, and evaluation uses the batch's statistics too.
  bool track_running_stats = true;
};

/// Use it as `BatchNorm1d` or `BatchNorm2d`. The statistics are those of the whole batch, however it is split.
/// A forward pass in training mode updates the buffers, even of a `const` layer.
template <class P, class D, int N>
struct BatchNorm final {
  static constexpr const char* samegrad_name = N == 1 ? "BatchNorm1d" : "BatchNorm2d";

  Parameter<P, D> weight;
  Parameter<P, D> bias;
  Buffer<detail::Wide<Weight<P>>, D> running_mean;
  Buffer<detail::Wide<Weight<P>>, D> running_var;
  Buffer<std::int64_t, D> num_batches_tracked;
  std::int64_t num_features;
  double eps;
  std::optional<double> momentum;
  Mode mode;
  SG_MODULE(weight, bias, running_mean, running_var, num_batches_tracked, num_features, eps, momentum, mode)

  explicit BatchNorm(detail::Count channels, const BatchNormOptions& options = {})
      : weight(detail::new_parameter<P, D>(samegrad_name, channels.value, options.affine)),
        bias(detail::new_parameter<P, D>(samegrad_name, channels.value, options.affine)),
        num_features(channels.value),
        eps(options.eps),
        momentum(options.momentum) {
    detail::check_norm_eps(samegrad_name, eps);
    if (options.track_running_stats) {
      running_mean = empty<W>(num_features, D{});
      running_var = empty<W>(num_features, D{});
      num_batches_tracked = empty<std::int64_t>(Shape{}, D{});
    }
    reset_parameters();
  }

  void reset_running_stats() {
    detail::reset_affine(running_var, running_mean);
    if (num_batches_tracked.defined()) num_batches_tracked.zero_();
  }
  void reset_parameters() {
    reset_running_stats();
    detail::reset_affine(weight, bias);
  }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    if ((N == 2 ? x.dim() != 4 : x.dim() != 2 && x.dim() != 3) || x.size(1) != num_features) {
      detail::fail(samegrad_name, "the input must be ", N == 2 ? "[N, C, H, W]" : "[N, C] or [N, C, L]",
                   " with C = ", num_features, ", got ", x.shape());
    }
    const Tensor<W, D> scale = detail::cast_if_present<W>(weight);
    const Tensor<W, D> shift = detail::cast_if_present<W>(bias);
    const samegrad::BatchNormOptions options{mode.training || !running_mean.defined(), momentum.value_or(0), eps};
    return detail::record_batch_norm<Compute<P>, D>(detail::BatchNormArguments{
        x, running_mean, running_var, scale, shift, num_batches_tracked, options, !momentum});
  }

  std::string extra_repr() const {
    return detail::text(num_features, detail::unless_usual("eps", eps, 1e-5),
                        momentum ? detail::unless_usual("momentum", *momentum, 0.1) : ", momentum=none",
                        detail::unless_usual("affine", weight.defined(), true),
                        detail::unless_usual("track_running_stats", running_mean.defined(), true));
  }

 private:
  using W = detail::Wide<Weight<P>>;
};

/// For [N, C] or [N, C, L].
template <class P, class D>
using BatchNorm1d = BatchNorm<P, D, 1>;
/// For [N, C, H, W].
template <class P, class D>
using BatchNorm2d = BatchNorm<P, D, 2>;

}  // namespace samegrad::nn
