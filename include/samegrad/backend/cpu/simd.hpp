// SIMD values as the compiler's own vector types, which have the arithmetic, comparison and ?: operators of scalars.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "samegrad/core/config.hpp"
#include "samegrad/core/dtype.hpp"

namespace samegrad::detail::cpu {

// The width that the compiler's flags allow. The files of a program may differ in it, and the linker keeps one copy of
// each function, so whatever shows the width to its callers is in a namespace named after it.
#if defined(__AVX512F__)
#define SG_DETAIL_NATIVE_BYTES 64
#define SG_DETAIL_NATIVE bytes64
#elif defined(__AVX2__)
#define SG_DETAIL_NATIVE_BYTES 32
#define SG_DETAIL_NATIVE bytes32
#else
#define SG_DETAIL_NATIVE_BYTES 16
#define SG_DETAIL_NATIVE bytes16
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using): g++ needs a typedef
};

inline namespace SG_DETAIL_NATIVE {
template <class T>
inline constexpr int native_lanes = SG_DETAIL_NATIVE_BYTES / static_cast<int>(sizeof(T));
}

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
