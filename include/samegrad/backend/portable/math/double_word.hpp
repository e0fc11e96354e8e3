// Arithmetic for the functions in double, on a scalar or a vector. None of it takes an FMA, so it is as fast on any
// processor. `tools/math_constants.py` prints the constants in this folder that are not a Taylor series.
#pragma once

#include "samegrad/backend/cpu/math.hpp"

namespace samegrad::detail::math::in_double {

inline constexpr double infinity = __builtin_huge_val();
inline constexpr double not_a_number = __builtin_nan("");

/// A number as the sum of two, which holds about twice the digits.
template <class V>
struct DoubleWord {
  V high;
  V low;
};

/// a + b exactly (Knuth).
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE DoubleWord<V> two_sum(const V& a, const V& b) {
  const V sum = a + b;
  const V part = sum - a;
  return {sum, (a - (sum - part)) + (b - part)};
}

/// a * b to 100 bits (Dekker), from halves that are cut by a mask and so cannot overflow.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE DoubleWord<V> two_product(const V& a, const V& b) {
  const V a_high = bits_as<V>(to_bits(a) >> 27 << 27);
  const V b_high = bits_as<V>(to_bits(b) >> 27 << 27);
  const V product = a * b;
  return {product,
          (a_high * b_high - product) + a_high * (b - b_high) + (a - a_high) * b_high + (a - a_high) * (b - b_high)};
}

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE DoubleWord<V> times(const DoubleWord<V>& a, double high, double low) {
  const DoubleWord<V> product = two_product(a.high, splat<V>(high));
  return {product.high, product.low + (a.high * low + a.low * high)};
}

/// The nearest integer, for |x| < 2^51.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V nearest(const V& x) {
  return (x + 0x1.8p52) - 0x1.8p52;
}

/// For an integer from -1022 to 1023.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V two_to(const V& n) {
  return bits_as<V>(to_bits(n + (0x1.8p52 + 1023)) << 52);
}

/// x 2^n for an integer of twice that range.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V scaled(const V& x, const V& n) {
  const V half = nearest(n * 0.5);
  return x * two_to(half) * two_to(n - half);
}

/// c0 + c1 x + c2 x^2 + ..., for an even number of terms. Taking them in pairs halves the chain of products.
template <class V, class... Rest>
SG_HOST_DEVICE SG_DETAIL_INLINE V polynomial(const V& x, double c0, double c1, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return c0 + c1 * x;
  } else {
    return c0 + (c1 * x + (x * x) * polynomial(x, rest...));
  }
}

}  // namespace samegrad::detail::math::in_double
