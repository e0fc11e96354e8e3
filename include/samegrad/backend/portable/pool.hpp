// Row kernels for max and average pooling of dense NHWC images. A row is one line of one image.
#pragma once

#include <cstdint>

#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// Pooling along one spatial dimension.
struct PoolAxis {
  /// Tap k reads `origin + k * dilation`, which is inside the input for k in [first, end).
  struct Window {
    Index origin;
    Index first;
    Index end;
    Index padded;  ///< how many taps are inside the input or its padding
  };

  Index input = 1;
  Index output = 1;
  Index kernel = 1;  ///< if `adaptive`, a bound on the windows' length
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;
  bool adaptive = false;

  SG_HOST_DEVICE SG_DETAIL_INLINE Window window(Index o) const {
    if (adaptive) {
      const Index origin = o * input / output;
      const Index length = ((o + 1) * input + output - 1) / output - origin;
      return {origin, 0, length, length};
    }
    Window w{o * stride - padding, 0, kernel, 0};
    w.padded = lesser(kernel, input + padding - w.origin);
    while (w.origin + w.first * dilation < 0) ++w.first;
    while (w.end > w.first && w.origin + (w.end - 1) * dilation >= input) --w.end;
    return w;
  }
};

struct PoolShape {
  Index channels = 1;
  PoolAxis height;
  PoolAxis width;
  bool count_include_pad = true;
  Index divisor_override = 0;  ///< 0 for none

  SG_HOST_DEVICE Index taps() const { return height.kernel * width.kernel; }
  /// Whether a byte can name any tap.
  SG_HOST_DEVICE bool is_small() const { return taps() <= 256; }

  SG_HOST_DEVICE Index divisor(const PoolAxis::Window& h, const PoolAxis::Window& w) const {
    if (divisor_override != 0) return divisor_override;
    return count_include_pad ? h.padded * w.padded : (h.end - h.first) * (w.end - w.first);
  }
};

/// Rows are lines of the output. The first largest element wins, or else the last NaN, as in PyTorch.
template <class T, bool is_max>
struct PoolForward {
  using Compute = Wide<T>;

  PoolShape shape;
  const T* input;
  T* output;
  void* winners;  ///< the tap of each maximum, as uint8 if the shape is small and otherwise int32; may be null

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index line, Team team) const {
    using V = typename Team::Value;
    const Index channels = shape.channels;
    const T* image = input + line / shape.height.output * shape.height.input * shape.width.input * channels;
    const PoolAxis::Window h = shape.height.window(line % shape.height.output);
    for (Index x = 0; x < shape.width.output; ++x) {
      const PoolAxis::Window w = shape.width.window(x);
      const Index at = (line * shape.width.output + x) * channels;
      for (auto c = team.across(channels); c.more(); c.next()) {
        V result = spread(team, is_max ? minus_infinity<Compute> : 0);
        V winner = spread(team, h.first * shape.width.kernel + w.first);
        for (Index i = h.first; i < h.end; ++i) {
          const Index left = (h.origin + i * shape.height.dilation) * shape.width.input + w.origin;
          for (Index j = w.first; j < w.end; ++j) {
            const V value = c.load(image + (left + j * shape.width.dilation) * channels);
            if constexpr (is_max) {
              const V tap = spread(team, i * shape.width.kernel + j);
              winner = value > result ? tap : winner;
              winner = value != value ? tap : winner;
              result = value > result ? value : result;
              result = value != value ? value : result;
            } else {
              result += value;
            }
          }
        }
        c.store(output + at, is_max ? result : result / static_cast<Compute>(shape.divisor(h, w)));
        if (!is_max || winners == nullptr) continue;
        if (shape.is_small()) {
          c.store(static_cast<std::uint8_t*>(winners) + at, winner);
        } else {
          c.store(static_cast<std::int32_t*>(winners) + at, winner);
        }
      }
    }
  }
};

/// Rows are lines of the input, so that overlapping windows add in a fixed order with no atomics.
template <class T, bool is_max>
struct PoolBackward {
  using Compute = Wide<T>;

  PoolShape shape;
  const T* grad_output;
  const void* winners;
  T* grad_input;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index line, Team team) const {
    const PoolAxis& height = shape.height;
    T* out = grad_input + line * shape.width.input * shape.channels;
    for (Index x = 0; x < shape.width.input; ++x) {
      for (auto c = team.across(shape.channels); c.more(); c.next()) c.store(out + x * shape.channels, spread(team, 0));
    }
    const Index y = line % height.input;
    const Index last =
        height.adaptive ? ((y + 1) * height.output - 1) / height.input : (y + height.padding) / height.stride;
    for (Index o = lesser(last, height.output - 1); o >= 0; --o) {
      const PoolAxis::Window h = height.window(o);
      const Index offset = y - h.origin;
      if (offset > ((height.adaptive ? h.end : height.kernel) - 1) * height.dilation) break;
      if (offset % height.dilation != 0) continue;
      add_line(team, h, offset / height.dilation, line / height.input * height.output + o, out);
    }
  }

 private:
  /// Adds what a line of the output owes to the input line that is tap `i` of its windows.
  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void add_line(Team team, const PoolAxis::Window& h, Index i, Index line,
                                                T* out) const {
    using V = typename Team::Value;
    for (Index x = 0; x < shape.width.output; ++x) {
      const PoolAxis::Window w = shape.width.window(x);
      const Index at = (line * shape.width.output + x) * shape.channels;
      for (auto c = team.across(shape.channels); c.more(); c.next()) {
        V grad = c.load(grad_output + at);
        V winner{};
        if constexpr (is_max) {
          winner = shape.is_small() ? c.load(static_cast<const std::uint8_t*>(winners) + at)
                                    : c.load(static_cast<const std::int32_t*>(winners) + at);
        } else {
          grad /= static_cast<Compute>(shape.divisor(h, w));
        }
        for (Index j = w.first; j < w.end; ++j) {
          T* pixel = out + (w.origin + j * shape.width.dilation) * shape.channels;
          const V share = winner == static_cast<Compute>(is_max ? i * shape.width.kernel + j : 0) ? grad : V{};
          c.store(pixel, c.load(pixel) + share);
        }
      }
    }
  }
};

}  // namespace samegrad::detail
