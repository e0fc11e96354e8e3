// 3x3 convolution of stride 1, and both its gradients, as matrix products between Winograd's transforms. Only for
// float.
//
// A thread takes a block of channels and works through the patches a few at a time, so spectra never leave the cache
// and no pass needs memory in proportion to the batch. The price is that each block transforms its inputs again.
// A transform would smear NaN or infinity over a whole patch, so `run` reports those and the direct kernel takes over.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "samegrad/backend/cpu/blocked/implicit_gemm.hpp"
#include "samegrad/backend/cpu/blocked/product.hpp"
#include "samegrad/backend/cpu/blocked/winograd_patches.hpp"
#include "samegrad/backend/cpu/conv_algorithm.hpp"

// The templates here have `T` = float. They are templates so that a program with no convolution does not compile them.
namespace samegrad::detail::cpu::blocked::winograd {

/// The transforms to use, if any are allowed, apply, and beat the direct algorithm, which skips padding.
template <class T>
std::optional<Transforms> choose(const ConvShape& shape) {
  const auto fits = [](const ConvAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  const Index channels = std::min(shape.in_channels, shape.out_channels) / shape.groups;
  if (!fits(shape.height) || !fits(shape.width) || channels < max_lanes) return {};
  if (get_conv_algorithm() == ConvAlgorithm::direct) return {};
  const Multiplier<T>& multiplier = Multiplier<T>::current();
  const auto is_pair = [](const ConvAxis& axis) { return axis.input == 2 && axis.padding == 1; };
  const Transforms transforms = is_pair(shape.height) && is_pair(shape.width) ? Transforms::of<TwoByTwo>(multiplier)
                                                                              : Transforms::of<FourByFour>(multiplier);
  // In multiplications for each pair of channels. Transforming a filter costs as much as using it on a few patches.
  constexpr Index filter_cost = 6;
  const Index patches = Patches(transforms.output_size, shape.batch, shape.height.output(), shape.width.output()).count;
  const Index cost = transforms.spectrum_size * (patches + patches / 8 + patches * 8 / channels + filter_cost);
  const Index direct = shape.batch * TapAxis(shape.height, false).pairs() * TapAxis(shape.width, false).pairs();
  return cost < direct ? std::optional(transforms) : std::nullopt;
}

/// The convolution, or its input's gradient: the rows of A are patches, and a panel holds filters.
template <class T>
class Convolution {
 public:
  Convolution(const ConvProblem<T>& problem, const Transforms& transforms)
      : problem_(problem),
        transforms_(transforms),
        source_{problem.source, problem.shape.height.input, problem.shape.width.input, problem.source_channels(),
                transforms.input_size},
        dest_{problem.dest, problem.shape.height.output(), problem.shape.width.output(), problem.dest_channels(),
              transforms.output_size},
        terms_(problem.depth(), most_channels),
        cols_(problem.dest_channels() / problem.shape.groups, max_panel_width) {
    // The gradient is a convolution too, with the filter turned round.
    const auto lead = [&](const ConvAxis& axis) {
      return (problem.backward ? 2 - axis.padding : axis.padding) - transforms.margin;
    };
    source_.top = lead(problem.shape.height);
    source_.left = lead(problem.shape.width);
    if (!problem.backward) return;
    std::swap(source_.height, dest_.height);
    std::swap(source_.width, dest_.width);
  }

  /// False if a result is not finite.
  bool run() const {
    const Patches patches(dest_.size, problem_.shape.batch, dest_.height, dest_.width);
    const Index units = ceil_div(patches.count, tile_rows);
    const Index grain =
        ceil_div(multiplies_worth_a_thread, transforms_.spectrum_size * tile_rows * problem_.depth() * cols_.widest());
    std::atomic<bool> finite = true;
    parallel_for(problem_.shape.groups * cols_.count * units, grain, [&](Index begin, Index end) {
      for (Index block = begin / units; block * units < end; ++block) {
        const Range range{std::max<Index>(begin - block * units, 0) * tile_rows,
                          std::min((end - block * units) * tile_rows, patches.count)};
        if (!run_block(block / cols_.count, cols_[block % cols_.count], patches, range)) finite = false;
      }
    });
    return finite;
  }

 private:
  static constexpr Index patches_at_once = 8 * tile_rows;

  bool run_block(Index group, Range cols, const Patches& patches, Range range) const {
    const Index matrices = transforms_.spectrum_size;
    const Index step = even_step(range.size(), patches_at_once, tile_rows);
    const bool keep_filters = range.size() > step;
    const Spectra filters(matrices, keep_filters ? problem_.depth() : terms_.widest(), cols.size());
    const Spectra inputs(matrices, step, terms_.widest());
    const Spectra sums(matrices, step, cols.size());
    const Index channel = group * cols_.all.end + cols.begin;
    const T* bias = problem_.bias != nullptr ? problem_.bias + channel : zeros.data();
    std::array<T, max_panel_width> discarded;
    bool finite = true;
    for (Index patch = range.begin; patch < range.end; patch += step) {
      const Range some = range.from(patch, step);
      for (Index block = 0; block < terms_.count; ++block) {
        const Range terms = terms_[block];
        const Run run{0, keep_filters ? terms.begin : 0, terms.size()};
        if (patch == range.begin) spread_filters(group, terms, cols, filters, run.b);
        inputs.fill(transforms_.spread_input, source_, patches, some, terms.shifted(group * problem_.depth()));
        for (Index i = 0; i < matrices; ++i) {
          const Panel<T> panel{filters.at(i), filters.row_stride, 1, cols.size(), &run, 1, block > 0};
          multiplier_.multiply_wide(panel, some.size(), {inputs.at(i), sums.at(i)}, inputs.row_stride, sums.row_stride);
        }
      }
      dest_.for_each_patch(patches, some, channel, discarded.data(), [&](Index i, T* const* to) {
        transforms_.collect_output(sums.at(0, i), sums.stride, to, cols.size(), bias, &finite);
      });
    }
    return finite;
  }

  void spread_filters(Index group, Range terms, Range cols, const Spectra& filters, Index row) const {
    constexpr Index taps = 9;
    constexpr Index tap_stride = spread_stride<T>(max_lanes * max_panel_width);
    alignas(alignment) std::array<T, taps * tap_stride> packed;
    if (cols.size() < filters.row_stride) packed.fill(0);
    std::array<const T*, taps> filter;
    for (Index term = terms.begin; term < terms.end; term += max_lanes) {
      const Index count = terms.from(term, max_lanes).size();
      for (Index tap = 0; tap < taps; ++tap) {
        Matrix<T> weights = problem_.tap_matrix(group, problem_.backward ? taps - 1 - tap : tap, cols);
        weights.data += term * weights.row_stride;
        weights.rows = count;
        pack(multiplier_, weights, packed.data() + tap * tap_stride, filters.row_stride);
        filter[static_cast<std::size_t>(tap)] = packed.data() + tap * tap_stride;
      }
      transforms_.spread_filter(filter.data(), filters.at(0, row + term - terms.begin), filters.stride,
                                count * filters.row_stride);
    }
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  const ConvProblem<T>& problem_;
  const Transforms& transforms_;
  Images<const T> source_;
  Images<T> dest_;
  Blocks terms_;
  Blocks cols_;
};

/// The weight's gradient: the rows are output channels, a panel holds input channels, and sums run over patches.
template <class T>
class WeightGradient {
 public:
  WeightGradient(const ConvBackwardWeightArgs<T>& args, const Transforms& transforms)
      : args_(args),
        transforms_(transforms),
        input_{args.input,
               args.shape.height.input,
               args.shape.width.input,
               args.shape.in_channels,
               transforms.input_size,
               args.shape.height.padding - transforms.margin,
               args.shape.width.padding - transforms.margin},
        gradient_{args.grad_output, args.shape.height.output(), args.shape.width.output(), args.shape.out_channels,
                  transforms.output_size},
        patches_(gradient_.size, args.shape.batch, gradient_.height, gradient_.width),
        rows_(args.shape.out_channels / args.shape.groups, most_channels),
        cols_(args.shape.in_channels / args.shape.groups, max_panel_width) {}

  /// False if a result is not finite.
  bool run() const {
    const ConvShape& shape = args_.shape;
    const Index blocks = shape.groups * rows_.count * cols_.count;
    // Each part ends with a transform of its own, so parts are longer than those of a direct sum.
    const PartialSums<T> sums(output_pixels(shape) / 2, weight_count(shape), args_.grad_weight);
    const Index cost = transforms_.spectrum_size * patches_.count / sums.count() * rows_.widest() * cols_.widest();
    std::atomic<bool> finite = true;
    parallel_for(sums.count() * blocks, ceil_div(multiplies_worth_a_thread, cost), [&](Index begin, Index end) {
      for (Index task = begin; task < end; ++task) {
        const Index part = task / blocks;
        const Index block = task % blocks;
        const Range range = Range{0, patches_.count}.piece(part, sums.count());
        const Range rows = rows_[block / cols_.count % rows_.count];
        if (!run_block(block / cols_.count / rows_.count, range, rows, cols_[block % cols_.count], sums.part(part)))
          finite = false;
      }
    });
    sums.finish();
    return finite;
  }

 private:
  static constexpr Index patches_at_once = 64;

  bool run_block(Index group, Range range, Range rows, Range cols, T* result) const {
    const Index matrices = transforms_.spectrum_size;
    const Range outputs = rows.shifted(group * rows_.all.end);
    const Index step = even_step(range.size(), patches_at_once, 1);
    const Spectra inputs(matrices, step, cols.size());
    const Spectra gradients(matrices, step, rows.size());
    const Spectra sums(matrices, rows.size(), cols.size());
    for (Index patch = range.begin; patch < range.end; patch += step) {
      const Range some = range.from(patch, step);
      inputs.fill(transforms_.spread_input, input_, patches_, some, cols.shifted(group * cols_.all.end));
      gradients.fill(transforms_.spread_output, gradient_, patches_, some, outputs);
      const Run run{0, 0, some.size()};
      for (Index i = 0; i < matrices; ++i) {
        const Panel<T> panel{inputs.at(i),        inputs.row_stride, gradients.row_stride, cols.size(), &run, 1,
                             patch != range.begin};
        multiplier_.multiply_wide(panel, rows.size(), {gradients.at(i), sums.at(i)}, 1, sums.row_stride);
      }
    }
    bool finite = true;
    std::array<T*, 9> filter;
    for (Index row = 0; row < rows.size(); ++row) {
      Index tap = (outputs.begin + row) * std::ssize(filter);
      for (T*& to : filter) to = result + tap++ * cols_.all.end + cols.begin;
      transforms_.collect_filter(sums.at(0, row), sums.stride, filter.data(), cols.size(), zeros.data(), &finite);
    }
    return finite;
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  const ConvBackwardWeightArgs<T>& args_;
  const Transforms& transforms_;
  Images<const T> input_;
  Images<const T> gradient_;
  Patches patches_;
  Blocks rows_;
  Blocks cols_;
};

}  // namespace samegrad::detail::cpu::blocked::winograd
