// The functions of `core/math.hpp` on SIMD vectors.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "samegrad/backend/cpu/instructions.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail::math {

template <class V>
concept Vector = !Number<V> && !std::is_class_v<V>;
/// A `T`, or a vector of them.
template <class V, class T>
concept Of = !std::is_class_v<V> && std::is_same_v<T, Lane<V>>;
template <class V>
concept Real = Of<V, float> || Of<V, double>;

template <class V>
inline constexpr int lane_count = sizeof(V) / sizeof(Lane<V>);

template <class V, class Word = std::conditional_t<sizeof(Lane<V>) == 4, std::uint32_t, std::uint64_t>>
using BitsOf = std::conditional_t<Number<V>, Word, cpu::Vec<Word, lane_count<V>>>;

template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE BitsOf<V> to_bits(const V& x) {
  return bits_as<BitsOf<V>>(x);
}

#define SG_DETAIL_BY_LANE(name)                                         \
  template <Vector V>                                                   \
  SG_DETAIL_INLINE V name(const V& x) {                                 \
    V y;                                                                \
    for (int i = 0; i < lane_count<V>; ++i) y[i] = name<Lane<V>>(x[i]); \
    return y;                                                           \
  }
SG_DETAIL_ROUNDINGS(SG_DETAIL_BY_LANE)
#undef SG_DETAIL_BY_LANE

template <Vector V>
SG_DETAIL_INLINE V fmod(const V& x, const V& y) {
  V rest;
  for (int i = 0; i < lane_count<V>; ++i) rest[i] = std::fmod(x[i], y[i]);
  return rest;
}

template <Vector V>
SG_DETAIL_INLINE Lane<V> first_lane(const V& x) {
  return x[0];
}

template <Vector V>
SG_DETAIL_INLINE V fabs(const V& x) {
  return bits_as<V>(to_bits(x) & ~to_bits(-V{}));
}

template <Vector V>
SG_DETAIL_INLINE V binade(const V& x) {
  return bits_as<V>(to_bits(x) & to_bits(splat<V>(__builtin_huge_val())));
}

template <Vector V>
SG_DETAIL_INLINE V fma(const V& a, const V& b, const V& c) {
  V sum = c;
  cpu::multiply_add(sum, a, b);
  return sum;
}

/// std::sqrt sets errno, which stops the compiler from vectorising it.
template <Vector V>
SG_DETAIL_INLINE V sqrt(const V& value) {
  V x = value;
#if defined(SG_DETAIL_X86) && defined(__AVX__)
  cpu::x86::square_root(x);
#elif defined(SG_DETAIL_X86)
  if constexpr (sizeof(V) > 16) cpu::x86::square_root(x);
  if constexpr (sizeof(V) == 16 && Of<V, float>) asm("sqrtps %0, %0" : "+x"(x));
  if constexpr (sizeof(V) == 16 && Of<V, double>) asm("sqrtpd %0, %0" : "+x"(x));
#elif defined(__aarch64__) && !defined(SG_DETAIL_GENERIC_VECTORS)
  if constexpr (Of<V, float>) asm("fsqrt %0.4s, %0.4s" : "+w"(x));
  if constexpr (Of<V, double>) asm("fsqrt %0.2d, %0.2d" : "+w"(x));
#else
  for (int i = 0; i < lane_count<V>; ++i) x[i] = std::sqrt(x[i]);
#endif
  return x;
}

// These two keep NaN. Against a constant, g++ does not see that ?: is one instruction.

template <Real V>
SG_HOST_DEVICE SG_DETAIL_INLINE V at_most(const V& x, Lane<V> limit) {
#ifdef SG_DETAIL_X86
  if constexpr (Of<V, float> && sizeof(V) == 32) {
    V y = x;
    cpu::x86::lower_to(y, splat<V>(limit));
    return y;
  }
#endif
  return x > limit ? splat<V>(limit) : x;
}

template <Real V>
SG_HOST_DEVICE SG_DETAIL_INLINE V at_least(const V& x, Lane<V> limit) {
#ifdef SG_DETAIL_X86
  if constexpr (Of<V, float> && sizeof(V) == 32) {
    V y = x;
    cpu::x86::raise_to(y, splat<V>(limit));
    return y;
  }
#endif
  return x < limit ? splat<V>(limit) : x;
}

/// `x`, negated where `sign` has its sign bit.
template <Real V>
SG_HOST_DEVICE SG_DETAIL_INLINE V times_sign(const V& x, const V& sign) {
  return bits_as<V>(to_bits(x) ^ (to_bits(sign) & to_bits(-V{})));
}

}  // namespace samegrad::detail::math
