// Converts runs of elements between dtypes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "samegrad/backend/cpu/simd.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail::cpu {

template <class Format>
Format format_of(Half<Format>);

// Between 32-bit lanes and elements of one or two bytes. Left to itself, g++ goes by half vectors or by single lanes.

template <int N, class T>
SG_DETAIL_INLINE Vec<std::uint32_t, N> zero_extend(const T* from) {
  using Bits = Vec<std::uint32_t, N>;
  using Shorts = Vec<std::uint16_t, N>;
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (N >= 8) {
    Bits bits;
    using Memory = const std::byte[N * sizeof(T)];
    if constexpr (sizeof(T) == 1) asm("vpmovzxbd %1, %0" : "=v"(bits) : "m"(*reinterpret_cast<Memory*>(from)));
    if constexpr (sizeof(T) == 2) asm("vpmovzxwd %1, %0" : "=v"(bits) : "m"(*reinterpret_cast<Memory*>(from)));
    return bits;
  }
#endif
  if constexpr (sizeof(T) == 1) {
    return __builtin_convertvector(__builtin_convertvector(load<Vec<std::uint8_t, N>>(from), Shorts), Bits);
  } else {
    return __builtin_convertvector(load<Shorts>(from), Bits);
  }
}

/// The values fit `T`.
template <int N, class T>
SG_DETAIL_INLINE void truncate(T* to, Vec<std::uint32_t, N> bits) {
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (N == 8) {
    Vec<std::uint64_t, 2> packed;
    asm("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0" : "=&x"(packed) : "x"(bits));
    if constexpr (sizeof(T) == 2) return store(to, packed);
    asm("vpackuswb %0, %0, %0" : "+x"(packed));
    return store(to, packed[0]);
  }
#endif
  const auto shorts = __builtin_convertvector(bits, Vec<std::uint16_t, N>);
  if constexpr (sizeof(T) == 1) {
    store(to, __builtin_convertvector(shorts, Vec<std::uint8_t, N>));
  } else {
    store(to, shorts);
  }
}

template <int N, Half16 H>
SG_DETAIL_INLINE Vec<float, N> load_widened(const H* from) {
#ifdef __F16C__
  if constexpr (std::same_as<H, f16> && N >= 8) {
    Vec<float, N> values;
    asm("vcvtph2ps %1, %0" : "=v"(values) : "x"(load<Vec<std::uint16_t, N>>(from)));
    return values;
  }
#endif
  return decltype(format_of(H{}))::template widen<Vec<float, N>>(zero_extend<N>(from));
}

template <int N, Half16 H>
SG_DETAIL_INLINE void store_narrowed(H* to, Vec<float, N> values) {
#ifdef __F16C__
  if constexpr (std::same_as<H, f16> && N >= 8) {
    Vec<std::uint16_t, N> halves;
    asm("vcvtps2ph $0, %1, %0" : "=x"(halves) : "v"(values));
    return store(to, halves);
  }
#endif
  truncate<N>(to, decltype(format_of(H{}))::template narrow<Vec<std::uint32_t, N>>(values));
}

template <class To, class From>
SG_DETAIL_OUTLINE void convert_run(To* __restrict to, const From* __restrict from, Index count) {
  constexpr int lanes = native_lanes<float>;
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
#ifndef __CUDA_ARCH__  // see Lanes
    if constexpr (std::same_as<To, float> && Half16<From>) {
      store(to + i, load_widened<lanes>(from + i));
    } else if constexpr (Half16<To> && std::same_as<From, float>) {
      store_narrowed<lanes>(to + i, load<Vec<float>>(from + i));
    } else {
      // A fixed trip count is what -O2 will vectorise.
      for (int lane = 0; lane < lanes; ++lane) to[i + lane] = convert<To>(from[i + lane]);
    }
#endif
  }
  for (; i < count; ++i) to[i] = convert<To>(from[i]);
}

}  // namespace samegrad::detail::cpu
