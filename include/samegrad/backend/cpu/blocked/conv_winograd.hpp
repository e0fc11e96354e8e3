// 3x3 convolution of stride 1, and both its gradients, as 36 matrix products between Winograd's transforms.
//
// A thread takes a block of channels, and works through the patches a few at a time, so spectra never leave the cache
// and no pass needs memory in proportion to the batch. The price is that each block transforms its inputs again.
// A transform would smear NaN or infinity over a whole patch, so `run` reports those and the direct kernel takes over.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/backend/cpu/blocked/gather.hpp"
#include "samegrad/backend/cpu/blocked/product.hpp"
#include "samegrad/backend/cpu/blocked/winograd_transform.hpp"
#include "samegrad/backend/cpu/conv_algorithm.hpp"

namespace samegrad::detail::cpu::blocked {
namespace winograd {

inline constexpr Index most_channels = 128;  ///< in a block
inline constexpr std::array<float, most_channels> zeros{};

/// The 4x4 patches that cover a batch of results, numbered image by image and line by line.
struct Patches {
  Index down;
  Index across;
  Index count;

  Patches(Index batch, Index height, Index width)
      : down(ceil_div(height, Output::size)), across(ceil_div(width, Output::size)), count(batch * down * across) {}
};

/// Some channels of a batch of images, in which patches start `top` and `left` before their results.
template <class T>
struct Images {
  T* data;
  Index height;
  Index width;
  Index stride;
  Index top = 0;
  Index left = 0;

  /// Calls `visit(i, table)` for the patches in `range`, with pointers to their pixels, or `outside` for padding.
  template <int Size, class Visit>
  void for_each_patch(const Patches& patches, Range range, Index channel, T* outside, Visit visit) const {
    Index image = range.begin / (patches.down * patches.across);
    Index row = range.begin / patches.across % patches.down;
    Index col = range.begin % patches.across;
    std::array<T*, Size * Size> table;
    for (Index i = 0; i < range.size(); ++i) {
      T** entry = table.data();
      const Index first = col * Output::size - left;
      for (Index y = row * Output::size - top, end = y + Size; y < end; ++y) {
        const auto valid = static_cast<std::uint64_t>(y >= 0 && y < height ? width : 0);
        Index at = ((image * height + y) * width + first) * stride + channel;
#pragma GCC unroll 6
        for (int x = 0; x < Size; ++x, at += stride) {
          *entry++ = static_cast<std::uint64_t>(first + x) < valid ? data + at : outside;
        }
      }
      visit(i, table.data());
      if (++col < patches.across) continue;
      col = 0;
      if (++row < patches.down) continue;
      row = 0;
      ++image;
    }
  }
};

/// 36 matrices, each holding one value of the spectra of [rows, cols] patches or filters. Rows are whole vectors.
class Spectra {
 public:
  Spectra(Index rows, Index cols)
      : row_stride(round_up(cols, max_lanes)),
        stride(spread_stride<float>(rows * row_stride)),
        data_(spectrum_size * stride) {}

  float* at(Index matrix, Index row = 0) const { return data_.data() + matrix * stride + row * row_stride; }

  /// Fills the first rows from `channels` of the patches in `range`, with zeros up to a whole vector.
  template <class Patch>
  SG_DETAIL_OUTLINE void spread(InstructionSet set, const Images<const float>& images, const Patches& patches,
                                Range range, Range channels) const {
    const Index count = channels.size();
    images.for_each_patch<Patch::size>(
        patches, range, channels.begin, zeros.data(), [&](Index i, const float* const* patch) {
          for (int matrix = 0; count % max_lanes != 0 && matrix < spectrum_size; ++matrix) {
            write(at(matrix, i) + count / max_lanes * max_lanes, Vec<float, max_lanes>{});
          }
          run_kernel<SpreadKernel<Patch>>(set, patch, at(0, i), stride, count);
        });
  }

  Index row_stride;
  Index stride;

 private:
  Scratch<float> data_;
};

/// Cuts `total` channels into blocks of about `most` or fewer, none narrower than a vector.
struct Blocks {
  Range all;
  Index count;

  Blocks(Index total, Index most) : all{0, total}, count(ceil_div(total, most)) {}
  Range operator[](Index i) const { return all.piece(i, count, max_lanes); }
  Index widest() const { return ceil_div(ceil_div(all.end, max_lanes), count) * max_lanes; }
};

}  // namespace winograd

/// Whether Winograd's algorithm is allowed, applies, and is faster than the direct one, which skips padding.
inline bool winograd_pays(const ConvShape& shape) {
  const auto fits = [](const ConvAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  const Index inputs = shape.in_channels / shape.groups;
  const Index outputs = shape.out_channels / shape.groups;
  if (!fits(shape.height) || !fits(shape.width) || std::min(inputs, outputs) < max_lanes) return false;
  if (get_conv_algorithm() == ConvAlgorithm::direct) return false;
  // In multiplications for each pair of channels. Transforming a filter costs as much as using it on a few patches.
  constexpr Index filter_cost = 6;
  const Index patches = winograd::Patches(shape.batch, shape.height.output(), shape.width.output()).count;
  const Index with_transforms = patches + patches / 8 + patches * 8 / std::min(inputs, outputs) + filter_cost;
  const Index direct = shape.batch * GatherAxis(shape.height, false).pairs() * GatherAxis(shape.width, false).pairs();
  return winograd::spectrum_size * with_transforms < direct;
}

/// The convolution, or its input's gradient: the rows of A are patches, and a panel holds filters.
template <class T>
class WinogradConvolution {
 public:
  explicit WinogradConvolution(const Gather<T>& gather)
      : gather_(gather),
        source_{gather.source,
                gather.shape.height.input,
                gather.shape.width.input,
                gather.source_channels(),
                gather.shape.height.padding,
                gather.shape.width.padding},
        dest_{gather.dest, gather.shape.height.output(), gather.shape.width.output(), gather.dest_channels()},
        terms_(gather.depth(), winograd::most_channels),
        cols_(gather.dest_channels() / gather.shape.groups, max_panel_width) {
    if (!gather.backward) return;
    // The gradient is a convolution too, with the filter turned round.
    std::swap(source_.height, dest_.height);
    std::swap(source_.width, dest_.width);
    source_.top = 2 - source_.top;
    source_.left = 2 - source_.left;
  }

  /// False if a result is not finite.
  bool run() const {
    const winograd::Patches patches(gather_.shape.batch, dest_.height, dest_.width);
    const Index units = ceil_div(patches.count, tile_rows);
    const Index unit_cost = winograd::spectrum_size * tile_rows * gather_.depth() * cols_.widest();
    std::atomic<bool> finite = true;
    parallel_for(gather_.shape.groups * cols_.count * units, ceil_div(multiplies_worth_a_thread, unit_cost),
                 [&](Index begin, Index end) {
                   for (Index block = begin / units; block * units < end; ++block) {
                     const Range range{std::max<Index>(begin - block * units, 0) * tile_rows,
                                       std::min((end - block * units) * tile_rows, patches.count)};
                     if (!run_block(block / cols_.count, cols_[block % cols_.count], patches, range)) finite = false;
                   }
                 });
    return finite;
  }

 private:
  static constexpr Index patches_at_once = 4 * tile_rows;

  bool run_block(Index group, Range cols, const winograd::Patches& patches, Range range) const {
    const Index step = even_step(range.size(), patches_at_once, tile_rows);
    // Filters that only one step uses need not be kept.
    const bool keep = range.size() > step;
    const winograd::Spectra filters(keep ? gather_.depth() : terms_.widest(), cols.size());
    const winograd::Spectra inputs(step, terms_.widest());
    const winograd::Spectra sums(step, cols.size());
    const Index channel = group * cols_.all.end + cols.begin;
    const T* bias = gather_.bias != nullptr ? gather_.bias + channel : winograd::zeros.data();
    std::array<T, max_panel_width> discarded;
    bool finite = true;
    for (Index patch = range.begin; patch < range.end; patch += step) {
      const Range some = range.from(patch, step);
      for (Index block = 0; block < terms_.count; ++block) {
        const Range terms = terms_[block];
        const Index row = keep ? terms.begin : 0;
        if (patch == range.begin) spread_filters(group, terms, cols, filters, row);
        inputs.spread<winograd::Input>(multiplier_.set, source_, patches, some, terms.shifted(group * gather_.depth()));
        const Run run{0, row, terms.size()};
        for (Index i = 0; i < winograd::spectrum_size; ++i) {
          multiplier_.multiply_wide({filters.at(i), filters.row_stride, 1, cols.size(), &run, 1, block > 0},
                                    some.size(), {inputs.at(i), sums.at(i)}, inputs.row_stride, sums.row_stride);
        }
      }
      dest_.template for_each_patch<winograd::Output::size>(
          patches, some, channel, discarded.data(), [&](Index i, T* const* to) {
            run_kernel<winograd::CollectKernel<winograd::Output>>(multiplier_.set, static_cast<const T*>(sums.at(0, i)),
                                                                  sums.stride, to, cols.size(), bias, &finite);
          });
    }
    return finite;
  }

  void spread_filters(Index group, Range terms, Range cols, const winograd::Spectra& filters, Index row) const {
    constexpr Index taps = 9;
    constexpr Index tap_stride = spread_stride<T>(max_lanes * max_panel_width);
    alignas(alignment) std::array<T, taps * tap_stride> packed;
    std::array<const T*, taps> filter;
    for (Index term = terms.begin; term < terms.end; term += max_lanes) {
      const Index count = terms.from(term, max_lanes).size();
      for (Index tap = 0; tap < taps; ++tap) {
        Matrix<T> weights = gather_.tap_matrix(group, gather_.backward ? taps - 1 - tap : tap, cols);
        weights.data += term * weights.row_stride;
        weights.rows = count;
        T* to = packed.data() + tap * tap_stride;
        if (round_up(cols.size(), multiplier_.lanes) < filters.row_stride) std::fill_n(to, tap_stride, T{0});
        pack(multiplier_, weights, to, filters.row_stride);
        filter[static_cast<std::size_t>(tap)] = to;
      }
      run_kernel<winograd::SpreadKernel<winograd::Filter>>(multiplier_.set, std::as_const(filter).data(),
                                                           filters.at(0, row + term - terms.begin), filters.stride,
                                                           count * filters.row_stride);
    }
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  const Gather<T>& gather_;
  winograd::Images<const T> source_;
  winograd::Images<T> dest_;
  winograd::Blocks terms_;
  winograd::Blocks cols_;
};

/// The weight's gradient: the rows are output channels, a panel holds input channels, and sums run over patches.
template <class T>
class WinogradWeightGradient {
 public:
  explicit WinogradWeightGradient(const ConvBackwardWeightArgs<T>& args)
      : args_(args),
        patches_(args.shape.batch, args.shape.height.output(), args.shape.width.output()),
        rows_(args.shape.out_channels / args.shape.groups, winograd::most_channels),
        cols_(args.shape.in_channels / args.shape.groups, max_panel_width) {}

  /// False if a result is not finite.
  bool run() const {
    const ConvShape& shape = args_.shape;
    const Index blocks = shape.groups * rows_.count * cols_.count;
    // Each part ends with a transform of its own, so parts are longer than those of a direct sum.
    const PartialSums<T> sums(output_pixels(shape) / 2, weight_count(shape), args_.grad_weight);
    const Index cost = winograd::spectrum_size * patches_.count / sums.count() * rows_.widest() * cols_.widest();
    std::atomic<bool> finite = true;
    parallel_for(sums.count() * blocks, ceil_div(multiplies_worth_a_thread, cost), [&](Index begin, Index end) {
      for (Index task = begin; task < end; ++task) {
        const Index part = task / blocks;
        const Index block = task % blocks;
        if (!run_block(block / cols_.count / rows_.count, Range{0, patches_.count}.piece(part, sums.count()),
                       rows_[block / cols_.count % rows_.count], cols_[block % cols_.count], sums.part(part))) {
          finite = false;
        }
      }
    });
    sums.finish();
    return finite;
  }

 private:
  static constexpr Index patches_at_once = 64;

  bool run_block(Index group, Range range, Range rows, Range cols, T* result) const {
    const ConvAxis& height = args_.shape.height;
    const ConvAxis& width = args_.shape.width;
    const winograd::Images<const T> input{args_.input,    height.input, width.input, args_.shape.in_channels,
                                          height.padding, width.padding};
    const winograd::Images<const T> gradient{args_.grad_output, height.output(), width.output(),
                                             args_.shape.out_channels};
    const Range outputs = rows.shifted(group * rows_.all.end);
    const Index step = even_step(range.size(), patches_at_once, 1);
    const winograd::Spectra inputs(step, cols.size());
    const winograd::Spectra gradients(step, rows.size());
    const winograd::Spectra sums(rows.size(), cols.size());
    for (Index patch = range.begin; patch < range.end; patch += step) {
      const Range some = range.from(patch, step);
      inputs.spread<winograd::Input>(multiplier_.set, input, patches_, some, cols.shifted(group * cols_.all.end));
      gradients.spread<winograd::Output>(multiplier_.set, gradient, patches_, some, outputs);
      const Run run{0, 0, some.size()};
      for (Index i = 0; i < winograd::spectrum_size; ++i) {
        multiplier_.multiply_wide(
            {inputs.at(i), inputs.row_stride, gradients.row_stride, cols.size(), &run, 1, patch != range.begin},
            rows.size(), {gradients.at(i), sums.at(i)}, 1, sums.row_stride);
      }
    }
    bool finite = true;
    std::array<T*, 9> filter;
    for (Index row = 0; row < rows.size(); ++row) {
      Index tap = (outputs.begin + row) * std::ssize(filter);
      for (T*& to : filter) to = result + tap++ * cols_.all.end + cols.begin;
      run_kernel<winograd::CollectKernel<winograd::Filter>>(multiplier_.set, static_cast<const T*>(sums.at(0, row)),
                                                            sums.stride, std::as_const(filter).data(), cols.size(),
                                                            winograd::zeros.data(), &finite);
    }
    return finite;
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  const ConvBackwardWeightArgs<T>& args_;
  winograd::Patches patches_;
  winograd::Blocks rows_;
  winograd::Blocks cols_;
};

}  // namespace samegrad::detail::cpu::blocked
