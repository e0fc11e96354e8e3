// Convolution into so few channels, such as an image's colours, that they would leave most of a vector idle. The
// columns of the product are then all the taps of all those channels, and each pixel adds up what its neighbours made
// for it.
#pragma once

#include <algorithm>
#include <span>

#include "samegrad/backend/cpu/blocked/implicit_gemm.hpp"
#include "samegrad/backend/cpu/blocked/tile.hpp"
#include "samegrad/backend/cpu/scratch.hpp"

namespace samegrad::detail::cpu::blocked {

inline constexpr int scatter_channels = 4;

/// Every source pixel is multiplied by every tap, so a forward stride would waste most of the products.
template <class T>
bool suits_scatter(const ConvProblem<T>& problem) {
  const ConvShape& shape = problem.shape;
  return shape.groups == 1 && problem.dest_channels() <= scatter_channels && problem.depth() >= max_lanes &&
         problem.depth() <= longest_sum && problem.source_pixels() <= 2 * problem.dest_pixels();
}

template <class T>
class ScatterConvolution {
 public:
  explicit ScatterConvolution(const ConvProblem<T>& problem)
      : problem_(problem),
        plan_(problem.shape, problem.backward),
        channels_(problem.dest_channels()),
        width_(round_up(tap_count(problem.shape) * channels_, multiplier_.lanes)),
        weights_(problem.depth() * width_) {}

  void run() const {
    std::fill_n(weights_.data(), problem_.depth() * width_, T{0});
    for (Index tap = 0; tap < tap_count(problem_.shape); ++tap) {
      const Matrix<T> from = problem_.tap_matrix(0, tap, {0, channels_});
      for (Index row = 0; row < from.rows; ++row) {
        for (Index col = 0; col < channels_; ++col) {
          weights_[row * width_ + tap * channels_ + col] = from.data[row * from.row_stride + col * from.col_stride];
        }
      }
    }
    // A block also multiplies the lines above and below it, so it is several times as tall as a filter.
    const ConvShape& shape = problem_.shape;
    const Index step = std::max<Index>(4096, 4 * (shape.height.kernel - 1) * shape.height.dilation * shape.width.input);
    const Index grain = ceil_div(multiplies_worth_a_thread, problem_.depth() * width_);
    parallel_for(plan_.pixels(), grain, [&](Index begin, Index end) {
      for (Index pixel = begin; pixel < end; pixel += step) run_block(Range{begin, end}.from(pixel, step));
    });
  }

 private:
  static constexpr Index rows_at_once = 8 * tile_rows;

  void run_block(Range pixels) const {
    Range sources{problem_.source_pixels(), 0};
    plan_.walk(pixels, [&](std::span<const Tap> taps, std::span<const Pixel> list) {
      if (taps.empty()) return;
      const auto [least, most] = std::minmax(taps.front().shift, taps.back().shift);
      sources = {std::min(sources.begin, list.front().source + least),
                 std::max(sources.end, list.back().source + most + 1)};
    });
    const Index count = std::max<Index>(sources.size(), 0);
    // Whole vectors are read from each tap, so the last has room after it.
    const Scratch<T> products(count * width_ + scatter_channels);
    std::fill_n(&products[count * width_], scatter_channels, T{0});
    const Index depth = problem_.depth();
    const Run run{0, 0, depth};
    for (Index first = 0; first < count; first += rows_at_once) {
      multiplier_.multiply_wide({weights_.data(), width_, 1, width_, &run}, std::min(rows_at_once, count - first),
                                {problem_.source + (sources.begin + first) * depth, &products[first * width_]}, depth,
                                width_);
    }
    plan_.walk(pixels, [&](std::span<const Tap> taps, std::span<const Pixel> list) {
      for (const Pixel& pixel : list) {
        Vec<T, scatter_channels> sums{};
        for (const Tap& tap : taps) {
          Vec<T, scatter_channels> term;
          read(term, &products[(pixel.source + tap.shift - sources.begin) * width_ + tap.number * channels_]);
          sums += term;
        }
        for (Index i = 0; i < channels_; ++i) {
          problem_.dest[pixel.dest * channels_ + i] = problem_.bias != nullptr ? sums[i] + problem_.bias[i] : sums[i];
        }
      }
    });
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  const ConvProblem<T>& problem_;
  TapPlan plan_;
  Index channels_;
  Index width_;  // of a source pixel's products
  Scratch<T> weights_;
};

}  // namespace samegrad::detail::cpu::blocked
