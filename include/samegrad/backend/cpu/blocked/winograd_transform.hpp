// The transforms of Winograd's algorithms for 3x3 filters (Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks").
//
// With d a patch of the input and g a filter, a patch of the output is A' [(B' d B) * (G g G')] A, and the filter's
// gradient is G' [(B' d B) * (A dy A')] G. Each matrix is applied down the columns and then along the rows, to a vector
// of channels at a time. A transformed patch, of `points` by `points` values, is its *spectrum*.
#pragma once

#include <algorithm>

#include "samegrad/backend/cpu/blocked/tile.hpp"

// Arrays here are plain, since std::array drops the attributes of vector types.
namespace samegrad::detail::cpu::blocked::winograd {

/// F(4x4, 3x3): 36 products in place of 144. The polynomials are evaluated at 0, p, -p, q, -q and infinity; these p and
/// q make the largest error about a fifth of what the customary 1 and 2 give, at the same cost.
struct FourByFour {
  static constexpr int points = 6;
  static constexpr int margin = 0;  ///< padding that the input's patch leaves out
  static constexpr float p = 0.625F;
  static constexpr float q = 1.5F;
  static constexpr float p2 = p * p;
  static constexpr float q2 = q * q;

  /// A patch of the input: `spread` multiplies by B'.
  struct Input {
    static constexpr int size = 6;

    template <class V>
    SG_DETAIL_KERNEL static void spread(const V (&d)[size], V (&to)[points]) {
      const V even_p = d[4] - q2 * d[2];
      const V odd_p = d[3] - q2 * d[1];
      const V even_q = d[4] - p2 * d[2];
      const V odd_q = d[3] - p2 * d[1];
      to[0] = p2 * q2 * d[0] + (d[4] - (p2 + q2) * d[2]);
      to[1] = even_p + p * odd_p;
      to[2] = even_p - p * odd_p;
      to[3] = even_q + q * odd_q;
      to[4] = even_q - q * odd_q;
      to[5] = p2 * q2 * d[1] + (d[5] - (p2 + q2) * d[3]);
    }
  };

  /// A filter: `spread` multiplies by G and `collect` by G'.
  struct Filter {
    static constexpr int size = 3;
    static constexpr float at_0 = 1 / (p2 * q2);
    static constexpr float at_p = 1 / (2 * p2 * (p2 - q2));
    static constexpr float at_q = 1 / (2 * q2 * (q2 - p2));

    template <class V>
    SG_DETAIL_KERNEL static void spread(const V (&g)[size], V (&to)[points]) {
      const V even_p = at_p * (g[0] + p2 * g[2]);
      const V even_q = at_q * (g[0] + q2 * g[2]);
      to[0] = at_0 * g[0];
      to[1] = even_p + at_p * p * g[1];
      to[2] = even_p - at_p * p * g[1];
      to[3] = even_q + at_q * q * g[1];
      to[4] = even_q - at_q * q * g[1];
      to[5] = g[2];
    }

    template <class V>
    SG_DETAIL_KERNEL static void collect(const V (&m)[points], V (&to)[size]) {
      const V even_p = m[1] + m[2];
      const V even_q = m[3] + m[4];
      to[0] = at_0 * m[0] + at_p * even_p + at_q * even_q;
      to[1] = at_p * p * (m[1] - m[2]) + at_q * q * (m[3] - m[4]);
      to[2] = m[5] + at_p * p2 * even_p + at_q * q2 * even_q;
    }
  };

  /// A patch of the output: `spread` multiplies by A and `collect` by A'.
  struct Output {
    static constexpr int size = 4;

    template <class V>
    SG_DETAIL_KERNEL static void spread(const V (&y)[size], V (&to)[points]) {
      const V even_p = y[0] + p2 * y[2];
      const V odd_p = y[1] + p2 * y[3];
      const V even_q = y[0] + q2 * y[2];
      const V odd_q = y[1] + q2 * y[3];
      to[0] = y[0];
      to[1] = even_p + p * odd_p;
      to[2] = even_p - p * odd_p;
      to[3] = even_q + q * odd_q;
      to[4] = even_q - q * odd_q;
      to[5] = y[3];
    }

    template <class V>
    SG_DETAIL_KERNEL static void collect(const V (&m)[points], V (&to)[size]) {
      const V even_p = m[1] + m[2];
      const V odd_p = m[1] - m[2];
      const V even_q = m[3] + m[4];
      const V odd_q = m[3] - m[4];
      to[0] = m[0] + even_p + even_q;
      to[1] = p * odd_p + q * odd_q;
      to[2] = p2 * even_p + q2 * even_q;
      to[3] = m[5] + p * p2 * odd_p + q * q2 * odd_q;
    }
  };
};

/// A whole 2x2 map with a padding of 1, as in the late layers of a network for small images: 9 products in place of the
/// 16 that meet no padding. Along a line, y0 = g1 (d0 + d1) + (g2 - g1) d1 and y1 = g1 (d0 + d1) + (g0 - g1) d0.
struct TwoByTwo {
  static constexpr int points = 3;
  static constexpr int margin = 1;

  struct Input {
    static constexpr int size = 2;

    template <class V>
    SG_DETAIL_KERNEL static void spread(const V (&d)[size], V (&to)[points]) {
      to[0] = d[1];
      to[1] = d[0] + d[1];
      to[2] = d[0];
    }
  };

  struct Filter {
    static constexpr int size = 3;

    template <class V>
    SG_DETAIL_KERNEL static void spread(const V (&g)[size], V (&to)[points]) {
      to[0] = g[2] - g[1];
      to[1] = g[1];
      to[2] = g[0] - g[1];
    }

    template <class V>
    SG_DETAIL_KERNEL static void collect(const V (&m)[points], V (&to)[size]) {
      to[0] = m[2];
      to[1] = m[1] - m[0] - m[2];
      to[2] = m[0];
    }
  };

  struct Output {
    static constexpr int size = 2;

    template <class V>
    SG_DETAIL_KERNEL static void spread(const V (&y)[size], V (&to)[points]) {
      to[0] = y[0];
      to[1] = y[0] + y[1];
      to[2] = y[1];
    }

    template <class V>
    SG_DETAIL_KERNEL static void collect(const V (&m)[points], V (&to)[size]) {
      to[0] = m[0] + m[1];
      to[1] = m[1] + m[2];
    }
  };
};

// Both kernels take the patch as a row-major table of pointers to `channels` values, which are at least one vector. A
// last, partial vector overlaps the one before it.

template <class Patch, int points>
struct SpreadKernel {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const float* const* patch, float* spectrum, Index stride, Index channels) {
    constexpr Index lanes = lanes_in<float, Bytes>;
    constexpr int size = Patch::size;
    using V = Vec<float, lanes>;
    for (Index next = 0; next < channels; next += lanes) {
      const Index channel = std::min(next, channels - lanes);
      V columns[size][points];
      V line[size];
#pragma GCC unroll 6
      for (int x = 0; x < size; ++x) {
#pragma GCC unroll 6
        for (int y = 0; y < size; ++y) read(line[y], patch[y * size + x] + channel);
        Patch::spread(line, columns[x]);
      }
      float* to = spectrum + channel;
#pragma GCC unroll 6
      for (int y = 0; y < points; ++y) {
#pragma GCC unroll 6
        for (int x = 0; x < size; ++x) line[x] = columns[x][y];
        V row[points];
        Patch::spread(line, row);
#pragma GCC unroll 6
        for (int x = 0; x < points; ++x, to += stride) write(to, row[x]);
      }
    }
  }
};

/// Adds `bias` to the patch, and clears `finite` if it meets NaN or infinity.
template <class Patch, int points>
struct CollectKernel {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const float* spectrum, Index stride, float* const* patch, Index channels,
                                   const float* bias, bool* finite) {
    constexpr Index lanes = lanes_in<float, Bytes>;
    constexpr int size = Patch::size;
    using V = Vec<float, lanes>;
    V zero_if_finite{};
    for (Index next = 0; next < channels; next += lanes) {
      const Index channel = std::min(next, channels - lanes);
      V rows[points][size];
      V line[points];
      const float* from = spectrum + channel;
#pragma GCC unroll 6
      for (int y = 0; y < points; ++y) {
#pragma GCC unroll 6
        for (int x = 0; x < points; ++x, from += stride) read(line[x], from);
        Patch::collect(line, rows[y]);
      }
      V offset;
      read(offset, bias + channel);
#pragma GCC unroll 4
      for (int x = 0; x < size; ++x) {
#pragma GCC unroll 6
        for (int y = 0; y < points; ++y) line[y] = rows[y][x];
        V column[size];
        Patch::collect(line, column);
        V total{};
#pragma GCC unroll 4
        for (int y = 0; y < size; ++y) {
          total += column[y];
          column[y] += offset;
          write(patch[y * size + x] + channel, column[y]);
        }
        zero_if_finite += total * 0.F;
      }
    }
    Vec<std::uint64_t, lanes / 2> bits;
    read(bits, &zero_if_finite);
    std::uint64_t any = 0;
    for (int i = 0; i < lanes / 2; ++i) any |= bits[i];
    if (any != 0) *finite = false;
  }
};

/// One algorithm's kernels for one instruction set, so that the code around them is compiled only once.
struct Transforms {
  using Spread = void (*)(const float* const* patch, float* spectrum, Index stride, Index channels);
  using Collect = void (*)(const float* spectrum, Index stride, float* const* patch, Index channels, const float* bias,
                           bool* finite);

  Index spectrum_size;
  Index input_size;
  Index output_size;
  Index margin;
  Spread spread_input;
  Spread spread_filter;
  Spread spread_output;
  Collect collect_filter;
  Collect collect_output;

  template <class Algorithm, class T>
  static Transforms of(const Multiplier<T>& multiplier) {
    return visit_target(multiplier.set, []<class Target>(Target) {
      constexpr int points = Algorithm::points;
      return Transforms{points * points,
                        Algorithm::Input::size,
                        Algorithm::Output::size,
                        Algorithm::margin,
                        &Target::template run<SpreadKernel<typename Algorithm::Input, points>>,
                        &Target::template run<SpreadKernel<typename Algorithm::Filter, points>>,
                        &Target::template run<SpreadKernel<typename Algorithm::Output, points>>,
                        &Target::template run<CollectKernel<typename Algorithm::Filter, points>>,
                        &Target::template run<CollectKernel<typename Algorithm::Output, points>>};
    });
  }
};

}  // namespace samegrad::detail::cpu::blocked::winograd
