// A convolution and its input gradient as one problem: each pixel of a destination sums taps from a source. Pixels
// that use the same taps form rectangles, inside which nothing needs a bounds check and no tap meets padding.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "samegrad/backend/cpu/blocked/pack.hpp"
#include "samegrad/backend/cpu/blocked/partition.hpp"
#include "samegrad/core/conv_args.hpp"

namespace samegrad::detail::cpu::blocked {

inline Index tap_count(const ConvShape& shape) { return shape.height.kernel * shape.width.kernel; }
inline Index input_pixels(const ConvShape& shape) { return shape.batch * shape.height.input * shape.width.input; }
inline Index output_pixels(const ConvShape& shape) {
  return shape.batch * shape.height.output() * shape.width.output();
}
inline Index weight_count(const ConvShape& shape) {
  return shape.out_channels * tap_count(shape) * (shape.in_channels / shape.groups);
}

template <class T>
struct ConvProblem {
  ConvShape shape;
  bool backward;  ///< from the output's gradient to the input's
  const T* source;
  const T* weight;
  const T* bias;
  T* dest;

  Index source_channels() const { return backward ? shape.out_channels : shape.in_channels; }
  Index dest_channels() const { return backward ? shape.in_channels : shape.out_channels; }
  Index source_pixels() const { return backward ? output_pixels(shape) : input_pixels(shape); }
  Index dest_pixels() const { return backward ? input_pixels(shape) : output_pixels(shape); }
  /// The source channels that one destination channel reads.
  Index depth() const { return source_channels() / shape.groups; }

  /// One tap of one group, as a matrix from its source channels to `cols` of its destination channels.
  Matrix<T> tap_matrix(Index group, Index tap, Range cols) const {
    const Index inputs = shape.in_channels / shape.groups;
    const Index filter = tap_count(shape) * inputs;
    const T* first = weight + group * (shape.out_channels / shape.groups) * filter + tap * inputs;
    if (backward) return {first + cols.begin, depth(), cols.size(), filter, 1};
    return {first + cols.begin * filter, depth(), cols.size(), 1, filter};
  }
};

/// One spatial dimension of a `ConvProblem`.
struct TapAxis {
  /// Evenly spaced destinations that use the same, evenly spaced, taps.
  struct Span {
    Index dest;
    Index count;
    Index source;  ///< what the first destination reads at its first tap
    Index tap;
    Index taps;
  };

  Index source_size;
  Index dest_size;
  Index dest_step;        ///< between the destinations of a span
  Index source_step;      ///< between what they read
  Index tap_step;         ///< between the taps of a span
  Index tap_source_step;  ///< between what those read
  std::vector<Span> spans;

  SG_DETAIL_COMPILED TapAxis(const ConvAxis& axis, bool backward)
      : source_size(backward ? axis.output() : axis.input),
        dest_size(backward ? axis.input : axis.output()),
        dest_step(backward ? axis.stride : 1),
        source_step(backward ? 1 : axis.stride),
        tap_step(backward ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1),
        tap_source_step(backward ? -tap_step * axis.dilation / axis.stride : axis.dilation) {
    for (Index phase = 0; phase < std::min(dest_step, dest_size); ++phase) {
      for (Index dest = phase; dest < dest_size; dest += dest_step) {
        const Span span = span_of(axis, backward, dest);
        if (dest != phase && spans.back().tap == span.tap && spans.back().taps == span.taps) {
          ++spans.back().count;
        } else {
          spans.push_back(span);
        }
      }
    }
  }

  bool uses(Index tap) const {
    for (const Span& span : spans) {
      if (tap >= span.tap && tap < span.tap + span.taps * tap_step && (tap - span.tap) % tap_step == 0) return true;
    }
    return false;
  }

  /// The pairs of a destination and a tap that meet the source.
  Index pairs() const {
    Index total = 0;
    for (const Span& span : spans) total += span.count * span.taps;
    return total;
  }

 private:
  Span span_of(const ConvAxis& axis, bool backward, Index dest) const {
    Span span{dest, 1, 0, 0, 0};
    for (Index tap = 0; tap < axis.kernel; ++tap) {
      const Index shift = tap * axis.dilation - axis.padding;
      if (backward && (dest - shift) % axis.stride != 0) continue;
      const Index source = backward ? (dest - shift) / axis.stride : dest * axis.stride + shift;
      if (source < 0 || source >= source_size) continue;
      if (span.taps == 0) span = {dest, 1, source, tap, 0};
      ++span.taps;
    }
    return span;
  }
};

/// A tap that a rectangle uses: how many pixels past the first tap it reads, and its number in the filter.
struct Tap {
  Index shift;
  Index number;
};

/// A destination pixel and the source pixel that its first tap reads, both counted from the start of the batch.
struct Pixel {
  Index source;
  Index dest;
};

/// Both spatial dimensions of a `ConvProblem`.
class TapPlan {
 public:
  using Visit = FunctionRef<void(std::span<const Tap>, std::span<const Pixel>)>;

  TapPlan(const ConvShape& shape, bool backward)
      : height_(shape.height, backward),
        width_(shape.width, backward),
        kernel_width_(shape.width.kernel),
        image_size_(height_.dest_size * width_.dest_size),
        pixels_(shape.batch * image_size_) {}

  Index pixels() const { return pixels_; }
  Index mean_taps() const { return ceil_div(height_.pairs() * width_.pairs(), image_size_); }
  bool uses(Index tap) const { return height_.uses(tap / kernel_width_) && width_.uses(tap % kernel_width_); }

  /// Calls `visit` on lists of destination pixels that use the same taps, until `pixels` is covered.
  SG_DETAIL_COMPILED void walk(Range pixels, Visit visit) const {
    std::vector<Tap> taps;
    for (Index pixel = pixels.begin; pixel < pixels.end; pixel += pixels_at_once) {
      for (const Span& y : height_.spans) {
        for (const Span& x : width_.spans) {
          list_taps(y, x, taps);
          walk_rectangle(y, x, pixels.from(pixel, pixels_at_once), taps, visit);
        }
      }
    }
  }

 private:
  using Span = TapAxis::Span;

  // The rectangles of this many pixels are done together, while their source is in cache.
  static constexpr Index pixels_at_once = 1536;
  static constexpr std::size_t longest_list = 32 * tile_rows;

  void list_taps(const Span& y, const Span& x, std::vector<Tap>& taps) const {
    taps.clear();
    for (Index i = 0; i < y.taps; ++i) {
      for (Index j = 0; j < x.taps; ++j) {
        taps.push_back({i * height_.tap_source_step * width_.source_size + j * width_.tap_source_step,
                        (y.tap + i * height_.tap_step) * kernel_width_ + x.tap + j * width_.tap_step});
      }
    }
  }

  void walk_rectangle(const Span& y, const Span& x, Range pixels, std::span<const Tap> taps, Visit visit) const {
    std::array<Pixel, longest_list> list;
    std::size_t count = 0;
    const Index step = width_.dest_step;
    const Index extent = (x.count - 1) * step;
    for (Index image = pixels.begin / image_size_; image * image_size_ < pixels.end; ++image) {
      for (Index i = 0; i < y.count; ++i) {
        const Index dest = image * image_size_ + (y.dest + i * height_.dest_step) * width_.dest_size + x.dest;
        if (dest >= pixels.end) break;
        if (dest + extent < pixels.begin) continue;
        const Index line = image * height_.source_size + y.source + i * height_.source_step;
        const Index source = line * width_.source_size + x.source;
        const Index end = dest + extent >= pixels.end ? ceil_div(pixels.end - dest, step) : x.count;
        for (Index j = dest < pixels.begin ? ceil_div(pixels.begin - dest, step) : 0; j < end; ++j) {
          // Without taps nothing is read, and a position in the source would mean nothing.
          list[count++] = {taps.empty() ? 0 : source + j * width_.source_step, dest + j * step};
          if (count == longest_list) visit(taps, {list.data(), std::exchange(count, 0)});
        }
      }
    }
    if (count > 0) visit(taps, {list.data(), count});
  }

  TapAxis height_;
  TapAxis width_;
  Index kernel_width_;
  Index image_size_;
  Index pixels_;
};

}  // namespace samegrad::detail::cpu::blocked
