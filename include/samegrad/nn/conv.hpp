// Convolution layers. Their weights have PyTorch's shapes, and lie channels-last in memory.
#pragma once

#include <cstdint>
#include <string>

#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/conv_transpose.hpp"

namespace samegrad {
namespace detail {

/// [first, second / groups, kernel...]
template <class P, class D, int N>
nn::Parameter<P, D> new_filters(const char* layer, Index first, Index second, Spatial<N> kernel,
                                const ConvOptions<2>& options) {
  check_conv_options(layer, options);
  check_spatial(layer, "kernel size", in_plane(kernel, 1), 1);
  if (first < 1 || second < 1 || first % options.groups != 0 || second % options.groups != 0) {
    fail(layer, "the numbers of channels must be positive multiples of groups=", options.groups, ", got ", first,
         " and ", second);
  }
  Shape shape{first, second / options.groups};
  for (int d = 0; d < N; ++d) shape.push_back(kernel[d]);
  return new_parameter<P, D>(layer, shape, true, channels_last(N + 2));
}

template <class Layer>
std::string describe_conv(const Layer& layer) {
  const auto& options = layer.options;
  return text(layer.in_channels, ", ", layer.out_channels, ", ", layer.kernel_size,
              unless_usual("stride", options.stride, 1), unless_usual("padding", options.padding, 0),
              unless_usual("dilation", options.dilation, 1), unless_usual("groups", options.groups, 1),
              unless_usual("bias", layer.bias.defined(), true));
}

}  // namespace detail

namespace nn {

template <int N>
struct ConvOptions {
  Spatial<N> stride = 1;
  Spatial<N> padding = 0;  ///< zeros at each end
  Spatial<N> dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};
using Conv1dOptions = ConvOptions<1>;
using Conv2dOptions = ConvOptions<2>;

/// Use it as `Conv1d` or `Conv2d`. `weight` is [out_channels, in_channels / groups, kernel_size...].
template <class P, class D, int N>
struct Conv final {
  static constexpr const char* samegrad_name = N == 1 ? "Conv1d" : "Conv2d";

  samegrad::ConvOptions<N> options;
  Parameter<P, D> weight;
  Parameter<P, D> bias;
  std::int64_t in_channels;
  std::int64_t out_channels;
  Spatial<N> kernel_size;
  SG_MODULE(options, weight, bias, in_channels, out_channels, kernel_size)

  Conv(detail::Count inputs, detail::Count outputs, Spatial<N> kernel, const ConvOptions<N>& chosen = {})
      : options{chosen.stride, chosen.padding, chosen.dilation, chosen.groups},
        weight(
            detail::new_filters<P, D>(samegrad_name, outputs.value, inputs.value, kernel, detail::in_plane(options))),
        bias(detail::new_parameter<P, D>(samegrad_name, outputs.value, chosen.bias)),
        in_channels(inputs.value),
        out_channels(outputs.value),
        kernel_size(kernel) {
    reset_parameters();
  }

  void reset_parameters() { detail::reset_product(weight, bias); }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    return detail::convolution(x, cast<Compute<P>>(weight), detail::cast_if_present<Compute<P>>(bias), options);
  }

  std::string extra_repr() const { return detail::describe_conv(*this); }
};

/// Maps [N, in_channels, L] or [in_channels, L].
template <class P, class D>
using Conv1d = Conv<P, D, 1>;
/// Maps [N, in_channels, H, W] or [in_channels, H, W].
template <class P, class D>
using Conv2d = Conv<P, D, 2>;

struct ConvTranspose2dOptions {
  Spatial<2> stride = 1;
  Spatial<2> padding = 0;
  Spatial<2> output_padding = 0;  ///< added to one end of the result; less than the stride
  std::int64_t groups = 1;
  bool bias = true;
  Spatial<2> dilation = 1;
};

/// `weight` is [in_channels, out_channels / groups, height, width].
template <class P, class D>
struct ConvTranspose2d final {
  ConvTransposeOptions options;
  Parameter<P, D> weight;
  Parameter<P, D> bias;
  std::int64_t in_channels;
  std::int64_t out_channels;
  Spatial<2> kernel_size;
  SG_MODULE(options, weight, bias, in_channels, out_channels, kernel_size)

  ConvTranspose2d(detail::Count inputs, detail::Count outputs, Spatial<2> kernel,
                  const ConvTranspose2dOptions& chosen = {})
      : options{chosen.stride, chosen.padding, chosen.output_padding, chosen.groups, chosen.dilation},
        weight(detail::new_filters<P, D>("ConvTranspose2d", inputs.value, outputs.value, kernel,
                                         detail::forward_options(options))),
        bias(detail::new_parameter<P, D>("ConvTranspose2d", outputs.value, chosen.bias)),
        in_channels(inputs.value),
        out_channels(outputs.value),
        kernel_size(kernel) {
    reset_parameters();
  }

  void reset_parameters() { detail::reset_product(weight, bias); }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    return conv_transpose2d(x, cast<Compute<P>>(weight), detail::cast_if_present<Compute<P>>(bias), options);
  }

  std::string extra_repr() const {
    return detail::describe_conv(*this) + detail::unless_usual("output_padding", options.output_padding, 0);
  }
};

}  // namespace nn
}  // namespace samegrad
