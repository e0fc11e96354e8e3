// A convolution and its input gradient as one problem: each pixel of a destination gathers taps from a source. Pixels
// that use the same taps form rectangles, inside which nothing needs a bounds check and no tap meets padding.
#pragma once

#include <algorithm>
#include <numeric>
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
struct Gather {
  ConvShape shape;
  bool backward;  ///< from the output's gradient to the input's
  const T* source;
  const T* weight;
  const T* bias;
  T* dest;

  Index source_channels() const { return backward ? shape.out_channels : shape.in_channels; }
  Index dest_channels() const { return backward ? shape.in_channels : shape.out_channels; }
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

/// One spatial dimension of a `Gather`.
struct GatherAxis {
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

  SG_DETAIL_OUTLINE GatherAxis(const ConvAxis& axis, bool backward)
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
    for (const Span& span : spans) {  // NOLINT(readability-use-anyofallof)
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

/// Consecutive pixels of one line of a rectangle, which lie `dest_step` and `source_step` apart.
struct Stretch {
  Index dest;
  Index source;
  Index count;
};

/// Calls `visit(Stretch)` for the destination pixels in `pixels` that lie in the rectangle `y` by `x` of any image.
template <class Visit>
void for_each_stretch(const GatherAxis& height, const GatherAxis& width, const GatherAxis::Span& y,
                      const GatherAxis::Span& x, Range pixels, Visit visit) {
  const Index image_size = height.dest_size * width.dest_size;
  const Index extent = (x.count - 1) * width.dest_step;
  for (Index image = pixels.begin / image_size; image * image_size < pixels.end; ++image) {
    for (Index i = 0; i < y.count; ++i) {
      const Index dest = image * image_size + (y.dest + i * height.dest_step) * width.dest_size + x.dest;
      if (dest >= pixels.end) break;
      if (dest + extent < pixels.begin) continue;
      const Index line = image * height.source_size + y.source + i * height.source_step;
      const Index first = dest < pixels.begin ? ceil_div(pixels.begin - dest, width.dest_step) : 0;
      const Index end = dest + extent >= pixels.end ? ceil_div(pixels.end - dest, width.dest_step) : x.count;
      visit(Stretch{dest + first * width.dest_step, line * width.source_size + x.source + first * width.source_step,
                    end - first});
    }
  }
}

}  // namespace samegrad::detail::cpu::blocked
