// Converts runs of elements between dtypes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "samegrad/backend/cpu/instruction_set.hpp"
#include "samegrad/backend/cpu/instructions.hpp"

namespace samegrad::detail::cpu {

template <class Format>
Format format_of(Half<Format>);

template <int N, class T>
SG_DETAIL_INLINE Vec<std::uint32_t, N> zero_extend(const T* from) {
  using Bits = Vec<std::uint32_t, N>;
  using Shorts = Vec<std::uint16_t, N>;
#if defined(SG_DETAIL_X86) && !defined(__clang__)
  if constexpr (N >= 8) {
    Bits bits;
    x86::zero_extend(bits, from);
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
SG_DETAIL_INLINE void truncate(T* to, const Vec<std::uint32_t, N>& bits) {
#if defined(SG_DETAIL_X86) && !defined(__clang__)
  if constexpr (N == 8) return x86::truncate(to, bits);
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
#ifdef SG_DETAIL_X86
  if constexpr (std::same_as<H, f16> && N >= 8) {
    Vec<float, N> values;
    x86::from_f16(values, load<Vec<std::uint16_t, N>>(from));
    return values;
  }
#endif
  return decltype(format_of(H{}))::template widen<Vec<float, N>>(zero_extend<N>(from));
}

template <int N, Half16 H>
SG_DETAIL_INLINE void store_narrowed(H* to, const Vec<float, N>& values) {
#ifdef SG_DETAIL_X86
  if constexpr (std::same_as<H, f16> && N >= 8) {
    Vec<std::uint16_t, N> halves;
    x86::to_f16(halves, values);
    return store(to, halves);
  }
#endif
  truncate<N>(to, decltype(format_of(H{}))::template narrow<Vec<std::uint32_t, N>>(values));
}

template <class To, class From>
struct ConvertRun {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(To* __restrict to, const From* __restrict from, Index count) {
    constexpr int lanes = lanes_in<float, Bytes>;
    Index i = 0;
    for (; i + lanes <= count; i += lanes) {
#ifndef __CUDA_ARCH__  // see Lanes
      if constexpr (std::same_as<To, float> && Half16<From>) {
        store(to + i, load_widened<lanes>(from + i));
      } else if constexpr (Half16<To> && std::same_as<From, float>) {
        store_narrowed<lanes>(to + i, load<Vec<float, lanes>>(from + i));
      } else {
        // A fixed trip count is what -O2 will vectorise.
        for (int lane = 0; lane < lanes; ++lane) to[i + lane] = convert<To>(from[i + lane]);
      }
#endif
    }
    for (; i < count; ++i) to[i] = convert<To>(from[i]);
  }
};

template <class To, class From>
void convert_run(To* to, const From* from, Index count) {
  run_best<ConvertRun<To, From>>(to, from, count);
}

}  // namespace samegrad::detail::cpu
