// Copies a strided matrix into rows of whole vectors, the form in which the tile kernel reads B.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "samegrad/backend/cpu/blocked/tile.hpp"
#include "samegrad/backend/cpu/instruction_set.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the attributes of vector types
namespace samegrad::detail::cpu::blocked {

template <class T>
struct Matrix {
  const T* data;
  Index rows;
  Index cols;
  Index row_stride;
  Index col_stride = 1;
};

/// Interleaves the low halves of `a` and `b` into `low`, and their high halves into `high`.
template <class V, int... I>
SG_DETAIL_KERNEL void zip(V& low, V& high, const V& a, const V& b, std::integer_sequence<int, I...> /*lanes*/) {
  constexpr int n = sizeof...(I);
#ifdef __clang__
  low = __builtin_shufflevector(a, b, (I / 2 + I % 2 * n)...);
  high = __builtin_shufflevector(a, b, (I / 2 + I % 2 * n + n / 2)...);
#else
  using Mask = Vec<std::conditional_t<sizeof(V) / n == 4, std::int32_t, std::int64_t>, n>;
  low = __builtin_shuffle(a, b, Mask{(I / 2 + I % 2 * n)...});
  high = __builtin_shuffle(a, b, Mask{(I / 2 + I % 2 * n + n / 2)...});
#endif
}

template <class T>
struct PackKernel {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const Matrix<T>* matrix, T* to, Index stride) {
    constexpr int lanes = lanes_in<T, Bytes>;
    const Matrix<T> from = *matrix;
    if (from.col_stride == 1 || from.row_stride != 1 || from.rows < lanes) return copy<lanes>(from, to, stride);
    for (Index col = 0; col < from.cols; col += lanes) {
      for (Index next = 0; next < from.rows; next += lanes) {
        const Index row = std::min(next, from.rows - lanes);  // the last square overlaps the one before
        transpose<lanes>(from.data + col * from.col_stride + row, from.col_stride, from.cols - col,
                         to + row * stride + col, stride);
      }
    }
  }

 private:
  template <int Lanes>
  SG_DETAIL_KERNEL static void copy(const Matrix<T>& from, T* to, Index stride) {
    using V = Vec<T, Lanes>;
    const Index whole = from.col_stride == 1 ? from.cols / Lanes * Lanes : 0;
    for (Index row = 0; row < from.rows; ++row, to += stride) {
      const T* source = from.data + row * from.row_stride;
      for (Index col = 0; col < whole; col += Lanes) {
        V value;
        read(value, source + col);
        write(to + col, value);
      }
      if (whole == from.cols) continue;
      write(to + (from.cols - 1) / Lanes * Lanes, V{});
      for (Index col = whole; col < from.cols; ++col) to[col] = source[col * from.col_stride];
    }
  }

  // Zipping the first half of the vectors with the second, log2(Lanes) times, transposes them.
  template <int Lanes>
  SG_DETAIL_KERNEL static void transpose(const T* from, Index from_stride, Index valid, T* to, Index to_stride) {
    using V = Vec<T, Lanes>;
    constexpr int rounds = __builtin_ctz(Lanes);
    V square[rounds + 1][Lanes];
#pragma GCC unroll 16
    for (int i = 0; i < Lanes; ++i) {
      square[0][i] = V{};
      if (i < valid) read(square[0][i], from + i * from_stride);
    }
#pragma GCC unroll 4
    for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 8
      for (int i = 0; i < Lanes / 2; ++i) {
        zip(square[round + 1][2 * i], square[round + 1][2 * i + 1], square[round][i], square[round][i + Lanes / 2],
            std::make_integer_sequence<int, Lanes>{});
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Lanes; ++i) write(to + i * to_stride, square[rounds][i]);
  }
};

/// Writes the rows of `from`, `stride` apart, each filled with zeros up to a whole vector.
template <class T>
void pack(const Multiplier<T>& multiplier, const Matrix<T>& from, T* to, Index stride) {
  run_kernel<PackKernel<T>>(multiplier.set, &from, to, stride);
}

/// A row stride of at least `count` elements that is an odd number of cache lines, so that rows use every cache set.
template <class T>
constexpr Index spread_stride(Index count) {
  constexpr Index line = lanes_in<T, 64>;
  return (ceil_div(count, line) | 1) * line;
}

}  // namespace samegrad::detail::cpu::blocked
// NOLINTEND(modernize-avoid-c-arrays)
