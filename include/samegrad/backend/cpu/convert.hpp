// Converts runs of elements between dtypes.
#pragma once

#include <concepts>
#include <cstdint>

#include "samegrad/backend/cpu/simd.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail::cpu {

template <class Format>
Format format_of(Half<Format>);

template <class To, class From>
SG_DETAIL_OUTLINE void convert_run(To* __restrict to, const From* __restrict from, Index count) {
  constexpr int lanes = native_lanes<float>;
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
#ifndef __CUDA_ARCH__  // see Lanes
    using Bits = Vec<std::uint32_t>;
    using Packed = Vec<std::uint16_t, lanes>;
    if constexpr (std::same_as<To, float> && Half16<From>) {
      const Bits bits = __builtin_convertvector(load<Packed>(from + i), Bits);
      store(to + i, decltype(format_of(From{}))::template widen<Vec<float>>(bits));
    } else if constexpr (Half16<To> && std::same_as<From, float>) {
      const Bits bits = decltype(format_of(To{}))::template narrow<Bits>(load<Vec<float>>(from + i));
      store(to + i, __builtin_convertvector(bits, Packed));
    } else {
      // A fixed trip count is what -O2 will vectorise.
      for (int lane = 0; lane < lanes; ++lane) to[i + lane] = convert<To>(from[i + lane]);
    }
#endif
  }
  for (; i < count; ++i) to[i] = convert<To>(from[i]);
}

}  // namespace samegrad::detail::cpu
