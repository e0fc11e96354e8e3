// SIMD values as the compiler's own vector types, which have the arithmetic, comparison and ?: operators of scalars.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "samegrad/core/config.hpp"
#include "samegrad/core/dtype.hpp"

// Only code that is inlined into a function of `instruction_set.hpp` gets that one's instructions, so this holds at -O0
// too. Vectors are passed by reference: by value, their calling convention would be that of the build's flags.
#define SG_DETAIL_KERNEL __attribute__((always_inline)) inline

// A test defines this to run the widest code on any processor.
#if defined(__x86_64__) && !defined(SG_DETAIL_GENERIC_VECTORS)
#define SG_DETAIL_X86
#endif

// The width that the compiler's flags allow. The files of a program may differ in it.
#if (defined(__AVX512F__) && defined(__FMA__)) || defined(SG_DETAIL_GENERIC_VECTORS)
#define SG_DETAIL_NATIVE_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__)
#define SG_DETAIL_NATIVE_BYTES 32
#else
#define SG_DETAIL_NATIVE_BYTES 16
#endif

namespace samegrad::detail::cpu {

/// A sum along memory has as many terms side by side as fill this, whatever the width of the processor's vectors.
inline constexpr int logical_bytes = 64;

template <class T, int Bytes>
inline constexpr int lanes_in = Bytes / static_cast<int>(sizeof(T));

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using): g++ needs a typedef
};

template <class T, int N>
using Vec = typename VectorOf<T, N>::type;

/// What the CPU passes to an `SG_HOST_DEVICE` function. nvcc's device pass also reads host code, which it then drops,
/// and refuses such a function on vectors; that pass alone sees scalars.
#ifdef __CUDA_ARCH__
template <class T, int Bytes>
using Lanes = T;
#else
template <class T, int Bytes>
using Lanes = Vec<T, lanes_in<T, Bytes>>;
#endif

template <class V>
SG_DETAIL_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
SG_DETAIL_INLINE void store(void* to, const V& value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace samegrad::detail::cpu
