// Copies a strided matrix into rows of whole vectors, the form in which the tile kernel reads B.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "samegrad/backend/cpu/blocked/tile.hpp"
#include "samegrad/backend/cpu/instruction_set.hpp"

// Arrays here are plain, since std::array drops the attributes of vector types.
namespace samegrad::detail::cpu::blocked {

template <class T>
struct Matrix {
  const T* data;
  Index rows;
  Index cols;
  Index row_stride;
  Index col_stride = 1;
};

/// Within each `Span` lanes, interleaves units of `Unit` lanes: from the low halves of `a` and `b` into `low`, and from
/// their high halves into `high`.
template <int Unit, int Span, class V, int... I>
SG_DETAIL_KERNEL void zip(V& low, V& high, const V& a, const V& b, std::integer_sequence<int, I...> /*lanes*/) {
  constexpr int n = sizeof...(I);
#define SG_DETAIL_ZIPPED (I / Span * Span + I % Span / Unit / 2 * Unit + I % Unit + I / Unit % 2 * n)
#ifdef __clang__
  low = __builtin_shufflevector(a, b, SG_DETAIL_ZIPPED...);
  high = __builtin_shufflevector(a, b, (SG_DETAIL_ZIPPED + Span / 2)...);
#else
  using Mask = Vec<std::conditional_t<sizeof(V) / n == 4, std::int32_t, std::int64_t>, n>;
  low = __builtin_shuffle(a, b, Mask{SG_DETAIL_ZIPPED...});
  high = __builtin_shuffle(a, b, Mask{(SG_DETAIL_ZIPPED + Span / 2)...});
#endif
#undef SG_DETAIL_ZIPPED
}

/// Transposes squares of such units, whose rows are vectors that lie `Unit` apart. Zipping the first half of a square's
/// rows with the second does that in log2(Span / Unit) rounds.
template <int Unit, int Span, int Done = Unit, class V, int Lanes>
SG_DETAIL_KERNEL void transpose_units(V (&rows)[Lanes]) {
  if constexpr (Done < Span) {
    V zipped[Lanes];
#pragma GCC unroll 8
    for (int pair = 0; pair < Lanes / 2; ++pair) {
      const int first = pair / (Span / 2) * Span + pair % Unit;
      const int step = pair % (Span / 2) / Unit * Unit;
      zip<Unit, Span>(zipped[first + 2 * step], zipped[first + 2 * step + Unit], rows[first + step],
                      rows[first + step + Span / 2], std::make_integer_sequence<int, Lanes>{});
    }
    transpose_units<Unit, Span, 2 * Done>(zipped);
#pragma GCC unroll 16
    for (int i = 0; i < Lanes; ++i) rows[i] = zipped[i];
  }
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
    if (whole == 2 * Lanes && whole == from.cols) {  // a whole panel, on most processors
      for (Index row = 0; row < from.rows; ++row) {
        V values[2];
        read(values[0], from.data + row * from.row_stride);
        read(values[1], from.data + row * from.row_stride + Lanes);
        write(to + row * stride, values[0]);
        write(to + row * stride + Lanes, values[1]);
      }
      return;
    }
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

  // Shuffles within 128 bits are the cheapest, so those squares are transposed first and then moved whole.
  template <int Lanes>
  SG_DETAIL_KERNEL static void transpose(const T* from, Index from_stride, Index valid, T* to, Index to_stride) {
    using V = Vec<T, Lanes>;
    V square[Lanes];
#pragma GCC unroll 16
    for (int i = 0; i < Lanes; ++i) {
      square[i] = V{};
      if (i < valid) read(square[i], from + i * from_stride);
    }
    transpose_units<1, lanes_in<T, 16>>(square);
    transpose_units<lanes_in<T, 16>, Lanes>(square);
#pragma GCC unroll 16
    for (int i = 0; i < Lanes; ++i) write(to + i * to_stride, square[i]);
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
