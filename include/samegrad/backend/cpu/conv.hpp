// Two-dimensional convolution on the CPU: picks the kernel that suits a shape.
#pragma once

#include <algorithm>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/backend/cpu/blocked/conv_direct.hpp"
#include "samegrad/backend/cpu/blocked/conv_direct_weight.hpp"
#include "samegrad/backend/cpu/blocked/product.hpp"
#include "samegrad/backend/cpu/blocked/widen.hpp"
#include "samegrad/core/backend.hpp"
#include "samegrad/core/conv_args.hpp"

namespace samegrad::detail {
namespace cpu::blocked {

template <class T>
SG_DETAIL_OUTLINE void convolve(const Gather<T>& gather) {
  if (gather.shape.batch == 0) return;
  DirectConvolution<T>(gather).run();
}

template <class T>
SG_DETAIL_OUTLINE void weight_gradient(const ConvBackwardWeightArgs<T>& args) {
  const ConvShape& shape = args.shape;
  if (args.grad_bias != nullptr) {
    const T one = 1;
    multiply_matrices<T>({1,
                          shape.out_channels,
                          output_pixels(shape),
                          {&one},
                          {args.grad_output, shape.out_channels, 1},
                          args.grad_bias});
  }
  if (shape.batch == 0) {
    std::fill_n(args.grad_weight, weight_count(shape), T{0});
  } else if (shape.in_channels / shape.groups < max_lanes) {
    NarrowWeightGradient<T>(args).run();
  } else {
    DirectWeightGradient<T>(args).run();
  }
}

template <Half16 H>
SG_DETAIL_OUTLINE void convolve(const Gather<H>& gather) {
  const ConvShape& shape = gather.shape;
  const Index inputs = input_pixels(shape) * shape.in_channels;
  const Index outputs = output_pixels(shape) * shape.out_channels;
  const Widened source(gather.source, gather.backward ? outputs : inputs);
  const Widened weight(gather.weight, weight_count(shape));
  const Widened bias(gather.bias, shape.out_channels);
  const Index count = gather.backward ? inputs : outputs;
  const Scratch<float> dest(count);
  convolve<float>({shape, gather.backward, source.data(), weight.data(), bias.data(), dest.data()});
  convert(dest.data(), gather.dest, count);
}

template <Half16 H>
SG_DETAIL_OUTLINE void weight_gradient(const ConvBackwardWeightArgs<H>& args) {
  const ConvShape& shape = args.shape;
  const Widened input(args.input, input_pixels(shape) * shape.in_channels);
  const Widened grad_output(args.grad_output, output_pixels(shape) * shape.out_channels);
  const Scratch<float> grad_weight(weight_count(shape));
  const Scratch<float> grad_bias(shape.out_channels);
  const bool has_bias = args.grad_bias != nullptr;
  weight_gradient<float>(
      {shape, input.data(), grad_output.data(), grad_weight.data(), has_bias ? grad_bias.data() : nullptr});
  convert(grad_weight.data(), args.grad_weight, weight_count(shape));
  if (has_bias) convert(grad_bias.data(), args.grad_bias, shape.out_channels);
}

}  // namespace cpu::blocked

template <Floating T>
void conv_forward(Exec<Cpu> /*exec*/, const ConvForwardArgs<T>& args) {
  cpu::blocked::convolve(cpu::blocked::Gather<T>{args.shape, false, args.input, args.weight, args.bias, args.output});
}

template <Floating T>
void conv_backward_input(Exec<Cpu> /*exec*/, const ConvBackwardInputArgs<T>& args) {
  cpu::blocked::convolve(
      cpu::blocked::Gather<T>{args.shape, true, args.grad_output, args.weight, nullptr, args.grad_input});
}

template <Floating T>
void conv_backward_weight(Exec<Cpu> /*exec*/, const ConvBackwardWeightArgs<T>& args) {
  cpu::blocked::weight_gradient(args);
}

}  // namespace samegrad::detail
