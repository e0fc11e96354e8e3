// Two-dimensional convolution on the CPU: picks the kernel that suits a shape.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/backend/cpu/blocked/conv_depthwise.hpp"
#include "samegrad/backend/cpu/blocked/conv_direct.hpp"
#include "samegrad/backend/cpu/blocked/conv_direct_weight.hpp"
#include "samegrad/backend/cpu/blocked/conv_winograd.hpp"
#include "samegrad/backend/cpu/blocked/merged_groups.hpp"
#include "samegrad/backend/cpu/blocked/product.hpp"
#include "samegrad/backend/cpu/blocked/widen.hpp"
#include "samegrad/core/backend.hpp"
#include "samegrad/core/conv_args.hpp"

namespace samegrad::detail {
namespace cpu::blocked {

inline bool is_depthwise(const ConvShape& shape) {
  return shape.groups > 1 && shape.groups == shape.in_channels && shape.groups == shape.out_channels;
}

/// Whether the convolution is a plain matrix product of pixels and weights.
inline bool is_pointwise(const ConvShape& shape) {
  const auto plain = [](const ConvAxis& axis) { return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0; };
  return shape.groups == 1 && plain(shape.height) && plain(shape.width);
}

/// sums[j] = the sum of column j of a dense matrix.
template <class T>
void sum_columns(const T* matrix, Index rows, Index cols, T* sums) {
  const T one = 1;
  multiply_matrices<T>({1, cols, rows, {&one}, {matrix, cols, 1}, sums});
}

template <class T>
void convolve_groups(const Gather<T>& gather) {
  if constexpr (std::same_as<T, float>) {
    const auto transforms = winograd::choose<T>(gather.shape);
    if (transforms && winograd::Convolution<T>(gather, *transforms).run()) return;
  }
  DirectConvolution<T>(gather).run();
}

/// False if a result is not finite: a zero between two groups may have carried NaN from one to the other.
template <class T>
bool convolve_merged(Gather<T> gather, const MergedGroups& merged) {
  const Scratch<T> weight(weight_count(merged.shape));
  merged.expand(gather.weight, weight.data());
  gather.shape = merged.shape;
  gather.weight = weight.data();
  convolve_groups(gather);
  const Index channels = gather.dest_channels();
  const Scratch<T> sums(channels);
  sum_columns(gather.dest, gather.dest_pixels(), channels, sums.data());
  return std::all_of(sums.data(), sums.data() + channels, [](T sum) { return std::isfinite(sum); });
}

template <class T>
SG_DETAIL_OUTLINE void convolve(const Gather<T>& gather) {
  const ConvShape& shape = gather.shape;
  if (shape.batch == 0) return;
  if (is_depthwise(shape)) return convolve_depthwise(gather);
  if (is_pointwise(shape)) {
    const Matrix<T> weight = gather.tap_matrix(0, 0, {0, gather.dest_channels()});
    return multiply_matrices<T>({.m = gather.dest_pixels(),
                                 .n = weight.cols,
                                 .k = weight.rows,
                                 .a = {gather.source, weight.rows, 1},
                                 .b = {weight.data, weight.row_stride, weight.col_stride},
                                 .c = gather.dest,
                                 .c_row_stride = weight.cols,
                                 .bias = gather.bias});
  }
  if (const MergedGroups merged(shape); merged.merges() && convolve_merged(gather, merged)) return;
  convolve_groups(gather);
}

template <class T>
void weight_gradient_of_groups(const ConvBackwardWeightArgs<T>& args) {
  const ConvShape& shape = args.shape;
  const Index inputs = shape.in_channels;
  const Index outputs = shape.out_channels;
  if (inputs / shape.groups < max_lanes) return NarrowWeightGradient<T>(args).run();
  if (is_pointwise(shape)) {
    return multiply_matrices<T>({outputs,
                                 inputs,
                                 output_pixels(shape),
                                 {args.grad_output, 1, outputs},
                                 {args.input, inputs, 1},
                                 args.grad_weight,
                                 inputs});
  }
  if constexpr (std::same_as<T, float>) {
    const auto transforms = winograd::choose<T>(shape);
    if (transforms && winograd::WeightGradient<T>(args, *transforms).run()) return;
  }
  DirectWeightGradient<T>(args).run();
}

template <class T>
SG_DETAIL_OUTLINE void weight_gradient(const ConvBackwardWeightArgs<T>& args) {
  const ConvShape& shape = args.shape;
  if (args.grad_bias != nullptr)
    sum_columns(args.grad_output, output_pixels(shape), shape.out_channels, args.grad_bias);
  if (shape.batch == 0) return std::fill(args.grad_weight, args.grad_weight + weight_count(shape), T{0});
  if (is_depthwise(shape)) return depthwise_weight_gradient(args);
  const MergedGroups merged(shape);
  if (!merged.merges()) return weight_gradient_of_groups(args);
  const Scratch<T> wide(weight_count(merged.shape));
  weight_gradient_of_groups<T>({merged.shape, args.input, args.grad_output, wide.data()});
  merged.extract(wide.data(), args.grad_weight);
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
