// The functions of `core/math.hpp` on SIMD vectors. Those that networks spend time in are computed here for float, to
// a few units in the last place and with libm's NaN, infinities and subnormals. Double goes to libm lane by lane.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "samegrad/backend/cpu/simd.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail::math {

template <class V>
concept Vector = !Number<V> && !std::is_class_v<V>;
template <class V, class T>
concept VectorOf = Vector<V> && std::is_same_v<T, Lane<V>>;
template <class V>
concept FloatVector = VectorOf<V, float>;
template <class V>
concept DoubleVector = VectorOf<V, double>;

template <class V>
inline constexpr int lane_count = sizeof(V) / sizeof(Lane<V>);

/// Unsigned integers as wide as the lanes of `V`.
template <class V>
using BitsOf = cpu::Vec<std::conditional_t<sizeof(Lane<V>) == 4, std::uint32_t, std::uint64_t>, lane_count<V>>;

template <class V>
SG_DETAIL_INLINE BitsOf<V> to_bits(V x) {
  return cpu::load<BitsOf<V>>(&x);
}
template <class V>
SG_DETAIL_INLINE V from_bits(BitsOf<V> bits) {
  return cpu::load<V>(&bits);
}

#define SG_DETAIL_BY_LANE(Concept, name)                            \
  template <Concept V>                                              \
  SG_DETAIL_OUTLINE V name(V x) {                                   \
    for (int i = 0; i < lane_count<V>; ++i) x[i] = std::name(x[i]); \
    return x;                                                       \
  }
#define SG_DETAIL_ANY_BY_LANE(name) SG_DETAIL_BY_LANE(Vector, name)
#define SG_DETAIL_DOUBLE_BY_LANE(name) SG_DETAIL_BY_LANE(DoubleVector, name)
#define SG_DETAIL_PAIR_BY_LANE(name)                                      \
  template <Vector V>                                                     \
  SG_DETAIL_OUTLINE V name(V x, V y) {                                    \
    for (int i = 0; i < lane_count<V>; ++i) x[i] = std::name(x[i], y[i]); \
    return x;                                                             \
  }
SG_DETAIL_LANEWISE_MATH(SG_DETAIL_ANY_BY_LANE)
SG_DETAIL_VECTORISED_MATH(SG_DETAIL_DOUBLE_BY_LANE)
SG_DETAIL_PAIR_BY_LANE(pow)
SG_DETAIL_PAIR_BY_LANE(fmod)
SG_DETAIL_PAIR_BY_LANE(atan2)
#undef SG_DETAIL_BY_LANE
#undef SG_DETAIL_ANY_BY_LANE
#undef SG_DETAIL_DOUBLE_BY_LANE
#undef SG_DETAIL_PAIR_BY_LANE

template <Vector V>
SG_DETAIL_INLINE Lane<V> first_lane(V x) {
  return x[0];
}

template <Vector V>
SG_DETAIL_INLINE V fabs(V x) {
  return from_bits<V>(to_bits(x) << 1 >> 1);
}

template <Vector V>
SG_DETAIL_INLINE V binade(V x) {
  return from_bits<V>(to_bits(x) & to_bits(splat<V>(std::numeric_limits<Lane<V>>::infinity())));
}

template <Vector V>
SG_DETAIL_INLINE V sqrt(V x) {
  // std::sqrt sets errno, which stops the compiler from vectorising it, and <immintrin.h> is slow to parse.
#if defined(__AVX__)
  if constexpr (FloatVector<V>) asm("vsqrtps %0, %0" : "+v"(x));
  if constexpr (DoubleVector<V>) asm("vsqrtpd %0, %0" : "+v"(x));
#elif defined(__SSE2__)
  if constexpr (FloatVector<V>) asm("sqrtps %0, %0" : "+x"(x));
  if constexpr (DoubleVector<V>) asm("sqrtpd %0, %0" : "+x"(x));
#elif defined(__aarch64__)
  if constexpr (FloatVector<V>) asm("fsqrt %0.4s, %0.4s" : "+w"(x));
  if constexpr (DoubleVector<V>) asm("fsqrt %0.2d, %0.2d" : "+w"(x));
#else
  for (int i = 0; i < lane_count<V>; ++i) x[i] = std::sqrt(x[i]);
#endif
  return x;
}

// These two keep NaN. Against a constant, g++ does not see that ?: is one instruction.

template <FloatVector V>
SG_DETAIL_INLINE V at_most(V x, float limit) {
#ifdef __AVX__
  if constexpr (sizeof(V) == 32) return __builtin_ia32_minps256(limit - V{}, x);
#endif
#ifdef __SSE2__
  if constexpr (sizeof(V) == 16) return __builtin_ia32_minps(limit - V{}, x);
#endif
  return x > limit ? limit - V{} : x;
}

template <FloatVector V>
SG_DETAIL_INLINE V at_least(V x, float limit) {
#ifdef __AVX__
  if constexpr (sizeof(V) == 32) return __builtin_ia32_maxps256(limit - V{}, x);
#endif
#ifdef __SSE2__
  if constexpr (sizeof(V) == 16) return __builtin_ia32_maxps(limit - V{}, x);
#endif
  return x < limit ? limit - V{} : x;
}

/// c0 + c1 x + c2 x^2 + ...
template <class V, class... Rest>
SG_DETAIL_INLINE V polynomial(V x, float c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return c0 - V{};
  } else {
    return polynomial(x, rest...) * x + c0;
  }
}

/// `magnitude`, which is not negative, with the sign of `sign`.
template <FloatVector V>
SG_DETAIL_INLINE V with_sign(V magnitude, V sign) {
  return from_bits<V>(to_bits(magnitude) | (to_bits(sign) & 0x80000000U));
}

// ln 2 in two parts, the first so short that its product with an exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;

/// Writes x as n ln 2 + r with |r| <= ln 2 / 2. Returns exp(r) - 1, and leaves n + bias in the low bits of `exponent`.
template <int bias, FloatVector V>
SG_DETAIL_INLINE V reduced_expm1(V x, BitsOf<V>& exponent) {
  constexpr float shift = 0x1.8p23F + bias;
  const V shifted = x * 1.44269504F + shift;  // the adder rounds to an integer
  exponent = to_bits(shifted);
  const V n = shifted - shift;
  const V r = x - n * ln2_high - n * ln2_low;
  // A minimax fit, within 1.4e-8. The terms are paired because a fused loop waits on its longest chain of products.
  const V r2 = r * r;
  return r2 * ((r * 0.16666543F + 0.49999997F) + r2 * (r2 * 0.0013882517F + (r * 0.0083665475F + 0.0416672F))) + r;
}

template <FloatVector V>
SG_DETAIL_INLINE V exp(V x) {
  // Results that round to zero are selected, not computed: making a subnormal on the way can cost 100 cycles.
  BitsOf<V> n;
  const V mantissa = reduced_expm1<2 * 127>(x < -104.F ? V{} : at_most(x, 89), n) + 1.F;
  // 2^n in two factors, since it alone may overflow or be subnormal.
  const BitsOf<V> first = n >> 1;
  return x < -104.F ? V{} : mantissa * from_bits<V>(first << 23) * from_bits<V>((n - first) << 23);
}

/// 1 / (1 + exp(-x)). Below -88.4, where that is subnormal, it is zero.
template <FloatVector V>
SG_DETAIL_INLINE V logistic(V x) {
  BitsOf<V> n;
  const V mantissa = reduced_expm1<127>(-at_least(at_most(x, 20), -89), n) + 1.F;
  return 1.F / (mantissa * from_bits<V>(n << 23) + 1.F);
}

/// exp(x) - 1 for |x| <= 20.
template <FloatVector V>
SG_DETAIL_INLINE V small_expm1(V x) {
  BitsOf<V> n;
  const V fraction = reduced_expm1<127>(x, n);
  const V scale = from_bits<V>(n << 23);
  return scale * fraction + (scale - 1.F);
}

template <FloatVector V>
SG_DETAIL_INLINE V expm1(V x) {
  return fabs(x) > 20.F ? exp(x) - 1.F : with_sign(fabs(small_expm1(x)), x);
}

template <FloatVector V>
SG_DETAIL_INLINE V tanh(V x) {
  const V e = small_expm1(at_most(fabs(x + x), 20));
  return with_sign(e / (e + 2.F), x);
}

/// The natural logarithm, or that to base 2, which is exact at its powers.
template <bool binary, FloatVector V>
SG_DETAIL_INLINE V logarithm(V x) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const BitsOf<V> bits = to_bits(x < 0x1p-126F ? x * 0x1p23F : x) + (0x3f800000U - 0x3f3504f3U);
  const V n = from_bits<V>((bits >> 23) | 0x4b000000U) - (x < 0x1p-126F ? 0x1p23F + 150 - V{} : 0x1p23F + 127 - V{});
  const V f = from_bits<V>((bits & 0x007fffffU) + 0x3f3504f3U) - 1.F;
  const V s = f / (f + 2.F);
  const V z = s * s;
  const V shortfall = s * (f - z * polynomial(z, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9));
  const V result = binary ? n + (f - shortfall) * 1.44269504F : n * ln2_high + (f + (n * ln2_low - shortfall));
  const V not_positive = x == 0.F ? -infinity - V{} : std::numeric_limits<float>::quiet_NaN() - V{};
  return x > 0.F ? (x < infinity ? result : x) : not_positive;
}

template <FloatVector V>
SG_DETAIL_INLINE V log(V x) {
  return logarithm<false>(x);
}

template <FloatVector V>
SG_DETAIL_INLINE V log2(V x) {
  return logarithm<true>(x);
}

template <FloatVector V>
SG_DETAIL_INLINE V log1p(V x) {
  // The factor x / (u - 1) undoes the rounding of 1 + x.
  const V u = x + 1.F;
  return u == 1.F ? x : (u > 0x1p25F ? log(u) : log(u) * (x / (u - 1.F)));
}

template <FloatVector V>
SG_DETAIL_INLINE V erf(V x) {
  const V a = fabs(x);
  const V z = a * a;
  const V series = a * 1.12837917F *
                   polynomial(z, 1.F, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216, -1.F / 1320, 1.F / 9360, -1.F / 75600);
  // Abramowitz and Stegun, formula 7.1.26.
  const V t = 1.F / (a * 0.3275911F + 1.F);
  const V tail = t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
  BitsOf<V> n;
  const V mantissa = reduced_expm1<127>(-at_most(z, 20), n) + 1.F;
  return with_sign(a < 0.75F ? series : 1.F - tail * from_bits<V>(n << 23) * mantissa, x);
}

}  // namespace samegrad::detail::math
