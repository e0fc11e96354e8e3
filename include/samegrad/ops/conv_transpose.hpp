// Transposed convolution, which runs a convolution's passes in each other's place.
#pragma once

#include <cstdint>

#include "samegrad/ops/conv.hpp"

namespace samegrad {

struct ConvTransposeOptions {
  Spatial<2> stride = 1;
  Spatial<2> padding = 0;
  Spatial<2> output_padding = 0;  ///< added to one end of the result; less than the stride
  std::int64_t groups = 1;
  Spatial<2> dilation = 1;
};

namespace detail {

/// The options of the convolution that a transposed one runs backwards.
inline ConvOptions<2> forward_options(const ConvTransposeOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

/// The convolution whose result has the shape of `x`.
SG_DETAIL_COMPILED ConvShape transposed_conv_shape(const char* op, const Shape& x, const Shape& w,
                                                   const ConvTransposeOptions& options) {
  const ConvOptions<2> forward = forward_options(options);
  check_filters(op, w, forward);
  if (x[1] != w[0]) fail(op, "the input ", x, " has ", x[1], " channels, but the weight ", w, " takes ", w[0]);
  check_spatial(op, "size of the input", {x[2], x[3]}, 1);
  Shape result{x[0], w[1] * options.groups, 0, 0};
  for (int d = 0; d < 2; ++d) {
    if (options.output_padding[d] < 0 || options.output_padding[d] >= options.stride[d]) {
      fail(op, "the output padding must be from 0 to less than the stride ", options.stride, ", got ",
           options.output_padding);
    }
    result[2 + d] = (x[2 + d] - 1) * options.stride[d] - 2 * options.padding[d] + options.dilation[d] * (w[2 + d] - 1) +
                    options.output_padding[d] + 1;
    if (result[2 + d] < 1)
      fail(op, "the padding ", options.padding, " leaves nothing of the result, for the input ", x);
  }
  return conv_shape(op, result, w, forward);
}

template <class T, class D>
SG_DETAIL_OUTLINE AnyTensor record_conv_transpose(const char* op, const AnyTensor& input, const AnyTensor& weight,
                                                  const AnyTensor& bias, const ConvTransposeOptions& options) {
  const ConvShape shape = transposed_conv_shape(op, array_of(input).shape, array_of(weight).shape, options);
  const Array& b = array_or_none(bias);
  check_optional(op, "bias", b, {shape.in_channels});
  const Array x = as_channels_last(array_of(input));
  const Array w = as_channels_last(array_of(weight));
  const Array y = conv_input_gradient<T, D>(op, shape, x, w);
  if (b.defined()) {
    const Array pixels = permuted(y, channels_last(4));
    over_rows(op, {whole(b)}, into(pixels),
              [&](const Shard& s) { add_into(s.out(), s.out(), expanded(op, s.in(0), s.out().shape)); });
  }
  return record(Convolution<T, D, true>{{op}, shape}, y, {input, weight, bias},
                {only_if(tracks(weight), x), only_if(tracks(input), w)});
}

}  // namespace detail

/// The gradient of `conv2d` with respect to its input, as a function of `x`. `weight` is [C, out / groups, height,
/// width].
template <TensorLike X, TensorLike W>
detail::TensorOf<X> conv_transpose2d(const X& x, const W& weight, const detail::TensorOf<X>& bias,
                                     const ConvTransposeOptions& options = {}) {
  if constexpr (detail::require_floating<X>() && detail::require_same_type<X, W>()) {
    const char* op = "conv_transpose2d";
    return detail::TensorOf<X>(detail::as_images(op, detail::evaluated(x), 2, [&](const detail::AnyTensor& images) {
      return detail::record_conv_transpose<detail::ElementOf<X>, detail::DeviceOf<X>>(
          op, images, detail::evaluated(weight), bias, options);
    }));
  } else {
    return {};
  }
}
template <TensorLike X, TensorLike W>
detail::TensorOf<X> conv_transpose2d(const X& x, const W& weight, const ConvTransposeOptions& options = {}) {
  return conv_transpose2d(x, weight, detail::TensorOf<X>{}, options);
}

}  // namespace samegrad
