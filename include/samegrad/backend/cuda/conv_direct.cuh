// Convolution with a thread for each result, adding in double. Far slower than cuDNN; it serves where that cannot.
#pragma once

#include "samegrad/core/conv_args.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail::cuda {

/// An index into a dense NHWC or OHWI tensor, taken apart.
struct Site {
  SG_HOST_DEVICE Site(Index index, Index height, Index width, Index channels)
      : outer(index / channels / width / height),
        row(index / channels / width % height),
        column(index / channels % width),
        channel(index % channels) {}

  Index outer;
  Index row;
  Index column;
  Index channel;
};

/// The input position that `tap` reads for `output`, or -1 in the padding.
SG_HOST_DEVICE inline Index input_at(const ConvAxis& axis, Index output, Index tap) {
  const Index input = output * axis.stride + tap * axis.dilation - axis.padding;
  return input >= 0 && input < axis.input ? input : -1;
}

/// The output position for which `tap` reads `input`, or -1 if there is none.
SG_HOST_DEVICE inline Index output_at(const ConvAxis& axis, Index input, Index tap) {
  const Index scaled = input + axis.padding - tap * axis.dilation;
  return scaled >= 0 && scaled % axis.stride == 0 && scaled / axis.stride < axis.output() ? scaled / axis.stride : -1;
}

template <class T>
struct DirectForward : ConvForwardArgs<T> {
  SG_HOST_DEVICE void operator()(Index i) const {
    const ConvShape& s = this->shape;
    const Site at(i, s.height.output(), s.width.output(), s.out_channels);
    const Index inputs = s.in_channels / s.groups;
    const Index first = at.channel / (s.out_channels / s.groups) * inputs;
    double sum = this->bias != nullptr ? convert<double>(this->bias[at.channel]) : 0;
    for (Index u = 0; u < s.height.kernel; ++u) {
      const Index row = input_at(s.height, at.row, u);
      for (Index v = 0; row >= 0 && v < s.width.kernel; ++v) {
        const Index column = input_at(s.width, at.column, v);
        if (column < 0) continue;
        const T* x = this->input + ((at.outer * s.height.input + row) * s.width.input + column) * s.in_channels + first;
        const T* w = this->weight + ((at.channel * s.height.kernel + u) * s.width.kernel + v) * inputs;
        for (Index c = 0; c < inputs; ++c) sum += convert<double>(x[c]) * convert<double>(w[c]);
      }
    }
    this->output[i] = convert<T>(sum);
  }
};

template <class T>
struct DirectBackwardInput : ConvBackwardInputArgs<T> {
  SG_HOST_DEVICE void operator()(Index i) const {
    const ConvShape& s = this->shape;
    const Site at(i, s.height.input, s.width.input, s.in_channels);
    const Index inputs = s.in_channels / s.groups;
    const Index outputs = s.out_channels / s.groups;
    const Index first = at.channel / inputs * outputs;
    const Index filter = s.height.kernel * s.width.kernel * inputs;
    double sum = 0;
    for (Index u = 0; u < s.height.kernel; ++u) {
      const Index row = output_at(s.height, at.row, u);
      for (Index v = 0; row >= 0 && v < s.width.kernel; ++v) {
        const Index column = output_at(s.width, at.column, v);
        if (column < 0) continue;
        const Index pixel = (at.outer * s.height.output() + row) * s.width.output() + column;
        const T* dy = this->grad_output + pixel * s.out_channels + first;
        const T* w = this->weight + first * filter + (u * s.width.kernel + v) * inputs + at.channel % inputs;
        for (Index o = 0; o < outputs; ++o) sum += convert<double>(dy[o]) * convert<double>(w[o * filter]);
      }
    }
    this->grad_input[i] = convert<T>(sum);
  }
};

template <class T>
struct DirectBackwardWeight : ConvBackwardWeightArgs<T> {
  SG_HOST_DEVICE void operator()(Index i) const {
    const ConvShape& s = this->shape;
    const Index inputs = s.in_channels / s.groups;
    const Site at(i, s.height.kernel, s.width.kernel, inputs);
    const Index channel = at.outer / (s.out_channels / s.groups) * inputs + at.channel;
    const Index height = s.height.output();
    const Index width = s.width.output();
    double sum = 0;
    for (Index line = 0; line < s.batch * height; ++line) {
      const Index row = input_at(s.height, line % height, at.row);
      if (row < 0) continue;
      const T* x = this->input + (line / height * s.height.input + row) * s.width.input * s.in_channels + channel;
      const T* dy = this->grad_output + line * width * s.out_channels + at.outer;
      for (Index v = 0; v < width; ++v) {
        const Index column = input_at(s.width, v, at.column);
        if (column >= 0) sum += convert<double>(dy[v * s.out_channels]) * convert<double>(x[column * s.in_channels]);
      }
    }
    this->grad_weight[i] = convert<T>(sum);
  }
};

}  // namespace samegrad::detail::cuda
