// The functions that networks spend time in, for a float or a vector of them: inline, within a few units in the last
// place, and with libm's NaN, infinities and subnormals.
#pragma once

#include "samegrad/backend/cpu/math.hpp"

namespace samegrad::detail::math {

namespace in_float {

/// c0 + c1 x + c2 x^2 + ...
template <class V, class... Rest>
SG_HOST_DEVICE SG_DETAIL_INLINE V polynomial(const V& x, float c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return splat<V>(c0);
  } else {
    return fma(polynomial(x, rest...), x, splat<V>(c0));
  }
}

// ln 2 in two parts, the first so short that its product with an exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;
inline constexpr float log2_e = 1.44269504F;

/// Writes x as n ln 2 + r with |r| <= ln 2 / 2. Returns exp(r) - 1, and leaves n + bias in the low bits of `exponent`.
template <int bias, class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V reduced_expm1(const V& x, BitsOf<V>& exponent) {
  constexpr float shift = 0x1.8p23F + bias;
  const V shifted = polynomial(x, shift, log2_e);  // the adder rounds to an integer
  exponent = to_bits(shifted);
  const V n = shifted - shift;
  const V r = fma(n, splat<V>(-ln2_low), fma(n, splat<V>(-ln2_high), x));
  // A minimax fit, within 1.4e-8. The terms are paired because a fused loop waits on its longest chain of products.
  const V r2 = r * r;
  const V upper = fma(r2, splat<V>(0.0013882517F), polynomial(r, 0.0416672F, 0.0083665475F));
  return fma(r2, fma(r2, upper, polynomial(r, 0.49999997F, 0.16666543F)), r);
}

/// exp(x) - 1 for |x| <= 20.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V small_expm1(const V& x) {
  BitsOf<V> n;
  const V fraction = reduced_expm1<127>(x, n);
  const V scale = bits_as<V>(n << 23);
  return fma(scale, fraction, scale - 1.F);
}

/// The natural logarithm, or that to base 2, which is exact at its powers.
template <bool binary, class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V logarithm(const V& x) {
  constexpr float infinity = __builtin_huge_valf();
  // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const BitsOf<V> bits = to_bits(x < 0x1p-126F ? x * 0x1p23F : x) + (0x3f800000U - 0x3f3504f3U);
  const V n =
      bits_as<V>((bits >> 23) | 0x4b000000U) - (x < 0x1p-126F ? splat<V>(0x1p23F + 150) : splat<V>(0x1p23F + 127));
  const V f = bits_as<V>((bits & 0x007fffffU) + 0x3f3504f3U) - 1.F;
  const V s = f / (f + 2.F);
  const V z = s * s;
  const V excess = fma(z, polynomial(z, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9), -f);
  const V result = binary ? fma(fma(s, excess, f), splat<V>(log2_e), n)
                          : fma(n, splat<V>(ln2_high), f + fma(s, excess, n * ln2_low));
  const V not_positive = x == 0.F ? splat<V>(-infinity) : splat<V>(__builtin_nanf(""));
  return x > 0.F ? (x < infinity ? result : x) : not_positive;
}

}  // namespace in_float

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V exp(const V& x) {
  // Results that round to zero are selected, not computed: making a subnormal on the way can cost 100 cycles.
  BitsOf<V> n;
  const V mantissa = in_float::reduced_expm1<2 * 127>(x < -104.F ? V{} : at_most(x, 89), n) + 1.F;
  // 2^n in two factors, since it alone may overflow or be subnormal.
  const BitsOf<V> first = n >> 1;
  return x < -104.F ? V{} : mantissa * bits_as<V>(first << 23) * bits_as<V>((n - first) << 23);
}

/// 1 / (1 + exp(-x)). Below -88.4, where that is subnormal, it is zero.
template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V logistic(const V& x) {
  BitsOf<V> n;
  const V mantissa = in_float::reduced_expm1<127>(-at_least(at_most(x, 20), -89), n) + 1.F;
  return 1.F / fma(mantissa, bits_as<V>(n << 23), splat<V>(1));
}

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V expm1(const V& x) {
  return fabs(x) > 20.F ? exp(x) - 1.F : times_sign(fabs(in_float::small_expm1(x)), x);
}

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V tanh(const V& x) {
  const V e = in_float::small_expm1(at_most(fabs(x + x), 20));
  return times_sign(e / (e + 2.F), x);
}

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V log(const V& x) {
  return in_float::logarithm<false>(x);
}

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V log2(const V& x) {
  return in_float::logarithm<true>(x);
}

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V log1p(const V& x) {
  // The factor x / (u - 1) undoes the rounding of 1 + x.
  const V u = x + 1.F;
  return u == 1.F ? x : (u > 0x1p25F ? log(u) : log(u) * (x / (u - 1.F)));
}

template <Of<float> V>
SG_HOST_DEVICE SG_DETAIL_INLINE V erf(const V& x) {
  using in_float::polynomial;
  const V a = fabs(x);
  const V z = a * a;
  const V series = a * 1.12837917F *
                   polynomial(z, 1.F, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216, -1.F / 1320, 1.F / 9360, -1.F / 75600);
  // Abramowitz and Stegun, formula 7.1.26.
  const V t = 1.F / polynomial(a, 1.F, 0.3275911F);
  const V tail = t * polynomial(t, -0.254829592F, 0.284496736F, -1.421413741F, 1.453152027F, -1.061405429F);
  BitsOf<V> n;
  const V mantissa = in_float::reduced_expm1<127>(-at_most(z, 20), n) + 1.F;
  return times_sign(a < 0.75F ? series : fma(tail * bits_as<V>(n << 23), mantissa, splat<V>(1)), x);
}

}  // namespace samegrad::detail::math
