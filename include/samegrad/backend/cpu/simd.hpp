// SIMD values as the compiler's own vector types, which have the arithmetic, comparison and ?: operators of scalars.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "samegrad/core/config.hpp"
#include "samegrad/core/dtype.hpp"

namespace samegrad::detail::cpu {

/// The width that the compiler's flags allow.
#if defined(__AVX512F__)
inline constexpr int native_bytes = 64;
#elif defined(__AVX2__)
inline constexpr int native_bytes = 32;
#else
inline constexpr int native_bytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using): g++ needs a typedef
};

template <class T>
inline constexpr int native_lanes = native_bytes / static_cast<int>(sizeof(T));

template <class T, int N = native_lanes<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
SG_DETAIL_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
SG_DETAIL_INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace samegrad::detail::cpu
