// The derivative rule that the normalisations share.
#pragma once

#include "samegrad/expr/lazy.hpp"
#include "samegrad/tensor/views.hpp"

namespace samegrad::detail {

/// The mean over the normalised elements, in a shape that broadcasts to them.
using Mean = FunctionRef<Lazy(const Lazy&)>;

inline Lazy mean_to(Vjp& pass, const Lazy& x, const Shape& from, const Shape& to) {
  return Lazy(pass.sum_to(x, to)) / (static_cast<double>(from.numel()) / static_cast<double>(to.numel()));
}

/// For y = (x - mean(x)) / sqrt(variance(x) + eps), or the same without the mean if it is not `centred`.
struct Normalization {
  SG_DETAIL_COMPILED_COLD Normalization(Vjp& pass, const Lazy& x, const Lazy& dy, Mean mean, double eps,
                                        bool centred = true) {
    const Lazy deviation = centred ? x - mean(x) : x;
    const Lazy inverse_std = rsqrt(mean(deviation * deviation) + eps);
    y = pass.evaluate(deviation * inverse_std);
    if (pass.needs(0)) dx = inverse_std * ((centred ? dy - mean(dy) : dy) - y * mean(dy * y));
  }

  Lazy y;
  Lazy dx;
};

/// [C, 1, ...], which broadcasts along dimension 1 of `x`.
inline Shape channel_shape(const Shape& x) { return with_extent(repeated(x.rank() - 1, 1), 0, x[1]); }

/// Input 1, an optional weight for each channel, times the output's gradient. It was saved in `place`.
SG_DETAIL_COMPILED_COLD Lazy weighted_gradient(Vjp& pass, std::size_t place) {
  const AnyTensor weight = pass.input(1, place);
  if (!handle_of(weight)) return pass.grad();
  return Lazy(pass.grad()) * views::reshape(weight, channel_shape(pass.node().form.shape));
}

/// Sends that weight, and the bias that is input 2, their gradients.
SG_DETAIL_COMPILED_COLD void send_channel_gradients(Vjp& pass, const Lazy& normalized) {
  const Shape channels = channel_shape(pass.node().form.shape);
  if (pass.needs(1)) pass.send(1, views::reshape(pass.sum_to(normalized * pass.grad(), channels), {channels[0]}));
  if (pass.needs(2)) pass.send(2, views::reshape(pass.sum_to(pass.grad(), channels), {channels[0]}));
}

}  // namespace samegrad::detail
