// Sine, cosine, tangent and their inverses, in double.
#pragma once

#include <cstdint>

#include "samegrad/backend/portable/math/double_word.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail::math::in_double {

inline constexpr double half_pi = 0x1.921fb54442d18p0;
inline constexpr double half_pi_low = 0x1.1a62633145c07p-54;

/// An angle as whole quarter turns, and a rest of at most about pi / 4.
template <class V>
struct Reduced {
  V quarters;
  DoubleWord<V> rest;
};

/// For a finite x of at least 2^20 (Payne and Hanek). Of the bits of 2 / pi, only the 192 after those that add whole
/// turns are multiplied.
SG_HOST_DEVICE SG_DETAIL_UNFUSED inline Reduced<double> reduce_large(double x) {
  constexpr std::uint32_t two_over_pi[] = {
      0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
      0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
      0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
      0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
      0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab};
  constexpr int words = 6;
  const std::uint64_t mantissa = (to_bits(x) << 12 >> 12) | std::uint64_t{1} << 52;
  const int first_bit = static_cast<int>(to_bits(x) >> 52) - 1075 - 2 + 64;
  std::uint32_t product[words]{};  // the highest first: two bits of quarter turns, and their fraction
  for (int half = 0; half < 2; ++half) {
    std::uint64_t carry = 0;
    for (int i = words - 1; i >= half; --i) {
      const std::uint32_t* pair = two_over_pi + first_bit / 32 + i;
      const auto word = static_cast<std::uint32_t>((std::uint64_t{pair[0]} << 32 | pair[1]) >> (32 - first_bit % 32));
      carry += (mantissa >> 32 * half & 0xffffffffU) * word + product[i - half];
      product[i - half] = static_cast<std::uint32_t>(carry);
      carry >>= 32;
    }
  }
  const double quarters = nearest(product[0] * 0x1p-30);
  DoubleWord<double> fraction{product[0] * 0x1p-30 - quarters, 0};
  double unit = 0x1p-62;
  for (int i = 1; i < words; ++i, unit *= 0x1p-32) {
    const DoubleWord<double> sum = two_sum(fraction.high, product[i] * unit);
    fraction = {sum.high, sum.low + fraction.low};
  }
  const DoubleWord<double> rest = times(fraction, half_pi, half_pi_low);
  return {quarters, two_sum(rest.high, rest.low)};
}

/// For an x that is not negative. The parts of pi / 2 are so short that their products are exact (Cody and Waite).
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE Reduced<V> reduce(const V& x) {
  const V n = nearest(x * 0x1.45f306dc9c883p-1);
  const DoubleWord<V> second = two_sum(x - n * 0x1.921fb544p0, n * -0x1.0b4611a6p-34);
  const DoubleWord<V> third = two_sum(second.high, n * -0x1.3198a2ep-69);
  Reduced<V> angle{n, two_sum(third.high, second.low + third.low - n * 0x1.b839a252049c1p-104)};
  if constexpr (Number<V>) {
    if (x >= 0x1p20 && x < infinity) angle = reduce_large(x);
  } else if (any_lane(x >= 0x1p20)) {
    for (int i = 0; i < lane_count<V>; ++i) {
      if (!(x[i] >= 0x1p20 && x[i] < infinity)) continue;
      const Reduced<double> one = reduce_large(x[i]);
      angle.quarters[i] = one.quarters;
      angle.rest.high[i] = one.rest.high;
      angle.rest.low[i] = one.rest.low;
    }
  }
  return angle;
}

template <class V>
struct SineAndCosine {
  V sine, cosine;

  SG_HOST_DEVICE SG_DETAIL_INLINE explicit SineAndCosine(const V& x) {
    const Reduced<V> angle = reduce(fabs(x));
    const V& r = angle.rest.high;
    const V z = r * r;
    const V near = 1. - 0.5 * z;
    const V odd = polynomial(z, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800, 1. / 6227020800,
                             -1. / 1307674368000, 1. / 355687428096000);
    const V even = polynomial(z, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800, 1. / 479001600, -1. / 87178291200,
                              1. / 20922789888000, -1. / 6402373705728000);
    const V s = r + (r * z * odd + angle.rest.low * near);
    const V c = near + (((1. - near) - 0.5 * z) + (z * z * even - r * angle.rest.low));
    const V quadrant = angle.quarters - 4. * nearest(angle.quarters * 0.25 - 0.375);
    const auto swaps = fabs(quadrant - 2.) == 1.;
    sine = times_sign(times_sign(swaps ? c : s, 1.5 - quadrant), x);
    cosine = times_sign(swaps ? s : c, fabs(quadrant - 1.5) - 1.);
  }
};

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V sin(const V& x) {
  return SineAndCosine<V>(x).sine;
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V cos(const V& x) {
  return SineAndCosine<V>(x).cosine;
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V tan(const V& x) {
  const SineAndCosine<V> both(x);
  return both.sine / both.cosine;
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V atan2(const V& y, const V& x) {
  const V up = fabs(y);
  const V across = fabs(x);
  const V t = up == across ? (up == 0. ? V{} : splat<V>(1)) : (up > across ? across : up) / (up > across ? up : across);
  // atan t = atan c + atan u, for a c of 0, 1/2 or 1 that leaves |u| <= 1/4.
  const V c = t < 0.25 ? V{} : (t < 0.75 ? splat<V>(0.5) : splat<V>(1));
  const V high = c == 0.5 ? splat<V>(0x1.dac670561bb4fp-2) : c * (half_pi / 2);
  const V low = c == 0.5 ? splat<V>(0x1.a2b7f222f65e2p-56) : c * (half_pi_low / 2);
  const V u = (t - c) / (1. + t * c);
  const V z = u * u;
  const V series = polynomial(z, -1. / 3, 1. / 5, -1. / 7, 1. / 9, -1. / 11, 1. / 13, -1. / 15, 1. / 17, -1. / 19,
                              1. / 21, -1. / 23, 1. / 25);
  V angle = high + (u + (u * z * series + low));
  angle = up > across ? half_pi - (angle - half_pi_low) : angle;
  angle = times_sign(splat<V>(1), x) < 0. ? 2 * half_pi - (angle - 2 * half_pi_low) : angle;
  return times_sign(angle, y);
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V atan(const V& x) {
  return in_double::atan2(x, splat<V>(1));
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V asin(const V& x) {
  return in_double::atan2(x, sqrt((1. - x) * (1. + x)));
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V acos(const V& x) {
  return in_double::atan2(sqrt((1. - x) * (1. + x)), x);
}

}  // namespace samegrad::detail::math::in_double
