// Two-dimensional convolution on the CPU: picks the kernel that suits a shape.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>

#include "samegrad/backend/cpu/blocked/conv_depthwise.hpp"
#include "samegrad/backend/cpu/blocked/conv_direct.hpp"
#include "samegrad/backend/cpu/blocked/conv_direct_weight.hpp"
#include "samegrad/backend/cpu/blocked/conv_scatter.hpp"
#include "samegrad/backend/cpu/blocked/conv_winograd.hpp"
#include "samegrad/backend/cpu/blocked/merged_groups.hpp"
#include "samegrad/backend/cpu/blocked/product.hpp"
#include "samegrad/backend/cpu/blocked/widen.hpp"
#include "samegrad/backend/cpu/blocked/winograd_filters.hpp"
#include "samegrad/backend/cpu/scratch.hpp"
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

/// `given` is the convolution before any of its groups were merged.
template <class T>
void convolve_groups(const ConvProblem<T>& problem, [[maybe_unused]] const ConvProblem<T>& given) {
  if constexpr (std::same_as<T, float>) {
    const auto transforms = winograd::choose<T>(problem.shape);
    if (transforms && !winograd::is_designed(given.shape, given.weight) &&
        winograd::Convolution<T>(problem, *transforms).run()) {
      return;
    }
  }
  DirectConvolution<T>(problem).run();
}

/// False if a result is not finite: a zero between two groups may have carried NaN from one to the other.
template <class T>
bool convolve_merged(const ConvProblem<T>& given, const MergedGroups& merged) {
  ConvProblem<T> problem = given;
  const Scratch<T> weight(weight_count(merged.shape));
  merged.expand(problem.weight, weight.data());
  problem.shape = merged.shape;
  problem.weight = weight.data();
  convolve_groups(problem, given);
  const Index channels = problem.dest_channels();
  const Scratch<T> sums(channels);
  sum_columns(problem.dest, problem.dest_pixels(), channels, sums.data());
  return std::all_of(sums.data(), sums.data() + channels, [](T sum) { return std::isfinite(sum); });
}

template <class T>
SG_DETAIL_OUTLINE void convolve(const ConvProblem<T>& problem) {
  const ConvShape& shape = problem.shape;
  if (shape.batch == 0) return;
  if (is_depthwise(shape)) return convolve_depthwise(problem);
  if (is_pointwise(shape)) {
    const Matrix<T> weight = problem.tap_matrix(0, 0, {0, problem.dest_channels()});
    return multiply_matrices<T>({.m = problem.dest_pixels(),
                                 .n = weight.cols,
                                 .k = weight.rows,
                                 .a = {problem.source, weight.rows, 1},
                                 .b = {weight.data, weight.row_stride, weight.col_stride},
                                 .c = problem.dest,
                                 .c_row_stride = weight.cols,
                                 .bias = problem.bias});
  }
  if (suits_scatter(problem)) return ScatterConvolution<T>(problem).run();
  if (const MergedGroups merged(shape); merged.merges() && convolve_merged(problem, merged)) return;
  convolve_groups(problem, problem);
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

/// The images of a 16-bit batch to widen at a time: few enough to stay in the cache, yet much larger than the weights.
inline Index images_at_once(const ConvShape& shape) {
  const Index image = shape.height.input * shape.width.input * shape.in_channels +
                      shape.height.output() * shape.width.output() * shape.out_channels;
  const Index most = ceil_div(std::max(Index{1} << 21, 16 * weight_count(shape)), image);
  return even_step(std::max<Index>(shape.batch, 1), most, 1);
}

template <Half16 H>
SG_DETAIL_OUTLINE void convolve(const ConvProblem<H>& whole) {
  const Widened weight(whole.weight, weight_count(whole.shape));
  const Widened bias(whole.bias, whole.shape.out_channels);
  const Index step = images_at_once(whole.shape);
  ConvProblem<H> some = whole;
  for (Index first = 0; first < whole.shape.batch; first += step) {
    some.shape.batch = std::min(step, whole.shape.batch - first);
    const Index reads = some.source_pixels() * some.source_channels();
    const Index writes = some.dest_pixels() * some.dest_channels();
    const Widened source(some.source, reads);
    const Scratch<float> dest(writes);
    convolve<float>({some.shape, some.backward, source.data(), weight.data(), bias.data(), dest.data()});
    convert(dest.data(), some.dest, writes);
    some.source += reads;
    some.dest += writes;
  }
}

template <Half16 H>
SG_DETAIL_OUTLINE void weight_gradient(const ConvBackwardWeightArgs<H>& whole) {
  const Index weights = weight_count(whole.shape);
  const Index size = weights + (whole.grad_bias != nullptr ? whole.shape.out_channels : 0);
  const Index step = images_at_once(whole.shape);
  const Scratch<float> total(size);  // the weight's gradient, then the bias's
  const Scratch<float> term(whole.shape.batch > step ? size : 0);
  ConvBackwardWeightArgs<H> some = whole;
  for (Index first = 0; first == 0 || first < whole.shape.batch; first += step) {
    some.shape.batch = std::min(step, whole.shape.batch - first);
    const Index inputs = input_pixels(some.shape) * some.shape.in_channels;
    const Index outputs = output_pixels(some.shape) * some.shape.out_channels;
    const Widened input(some.input, inputs);
    const Widened grad_output(some.grad_output, outputs);
    float* const to = first == 0 ? total.data() : term.data();
    weight_gradient<float>({some.shape, input.data(), grad_output.data(), to, size > weights ? to + weights : nullptr});
    for (Index i = 0; first > 0 && i < size; ++i) total[i] += term[i];
    some.input += inputs;
    some.grad_output += outputs;
  }
  convert(total.data(), whole.grad_weight, weights);
  convert(total.data() + weights, whole.grad_bias, size - weights);
}

}  // namespace cpu::blocked

template <Floating T>
void conv_forward(Exec<Cpu> /*exec*/, const ConvForwardArgs<T>& args) {
  cpu::blocked::convolve(
      cpu::blocked::ConvProblem<T>{args.shape, false, args.input, args.weight, args.bias, args.output});
}

template <Floating T>
void conv_backward_input(Exec<Cpu> /*exec*/, const ConvBackwardInputArgs<T>& args) {
  cpu::blocked::convolve(
      cpu::blocked::ConvProblem<T>{args.shape, true, args.grad_output, args.weight, nullptr, args.grad_input});
}

template <Floating T>
void conv_backward_weight(Exec<Cpu> /*exec*/, const ConvBackwardWeightArgs<T>& args) {
  cpu::blocked::weight_gradient(args);
}

}  // namespace samegrad::detail
