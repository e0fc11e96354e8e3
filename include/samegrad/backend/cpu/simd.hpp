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

/// What the CPU passes to an `SG_HOST_DEVICE` function. nvcc's device pass also reads host code, which it then drops,
/// and refuses such a function on vectors; that pass alone sees scalars.
#ifdef __CUDA_ARCH__
template <class T>
using Lanes = T;
#else
template <class T>
using Lanes = Vec<T>;
#endif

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
