// Copies between any two layouts on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "samegrad/backend/cpu/map.hpp"

namespace samegrad::detail::cpu {

/// to[i * to_stride + j] = from[j * from_stride + i], for four-byte elements.
inline void transpose_words(std::byte* to, Index to_stride, const std::byte* from, Index from_stride, Index rows,
                            Index columns) {
  using V = Vec<std::uint32_t, 4>;
  Index i = 0;
  for (; i + 4 <= rows; i += 4) {
    Index j = 0;
    for (; j + 4 <= columns; j += 4) {
      const auto read = [&](Index k) { return load<V>(from + ((j + k) * from_stride + i) * 4); };
      const V a = read(0);
      const V b = read(1);
      const V c = read(2);
      const V d = read(3);
      const auto write = [&](Index k, V value) { store(to + ((i + k) * to_stride + j) * 4, value); };
      write(0, V{a[0], b[0], c[0], d[0]});
      write(1, V{a[1], b[1], c[1], d[1]});
      write(2, V{a[2], b[2], c[2], d[2]});
      write(3, V{a[3], b[3], c[3], d[3]});
    }
    for (; j < columns; ++j) {
      copy_words<std::uint32_t>(to + (i * to_stride + j) * 4, to_stride, from + (j * from_stride + i) * 4, 1, 4);
    }
  }
  for (; i < rows; ++i) copy_words<std::uint32_t>(to + i * to_stride * 4, 1, from + i * 4, from_stride, columns);
}

SG_DETAIL_COMPILED void copy(Index item, const Shape& whole, const Strided& to, const Strided& from) {
  Index run = 1;  // the elements that lie row-major in both
  for (int d = whole.rank() - 1; d >= 0 && (whole[d] == 1 || (to.strides[d] == run && from.strides[d] == run)); --d) {
    run *= whole[d];
  }
  const Index count = whole.numel();
  if (count == 0) return;
  if (run == count && count < elementwise_grain) {
    std::memmove(to.data, from.data, static_cast<std::size_t>(count * item));
    return;
  }
  std::array operands{to, from};
  Shape shape = coalesce(whole, order_of(whole, to.strides), operands);
  Shape& to_strides = operands[0].strides;
  Shape& from_strides = operands[1].strides;
  if (shape.rank() == 1) {
    shape.insert(0, 1);
    to_strides.insert(0, 0);
    from_strides.insert(0, 0);
  }
  // The last two dimensions are copied in tiles. If the source runs along another, that becomes the first of the two.
  const int column = shape.rank() - 1;
  const int row = column - 1;
  for (int d = 0; d < row; ++d) {
    if (from_strides[d] != 1) continue;
    for (Shape* list : {&shape, &to_strides, &from_strides}) std::swap((*list)[d], (*list)[row]);
  }
  const bool transposes = from_strides[row] == 1 && from_strides[column] > 1;
  const Index width = std::min<Index>(shape[column], transposes ? 64 : 4096);
  const Index height = std::min(shape[row], 4096 / width);
  const Shape tiles =
      with_extent(with_extent(shape, row, ceil_div(shape[row], height)), column, ceil_div(shape[column], width));
  parallel_for(tiles.numel(), ceil_div(2 * elementwise_grain, width * height), [&](Index tile, Index end) {
    for (; tile < end; ++tile) {
      auto* out = static_cast<std::byte*>(to.data);
      const auto* in = static_cast<const std::byte*>(from.data);
      Shape index = tiles;
      for (Index d = column, rest = tile; d >= 0; rest /= tiles[d--]) {
        index[d] = rest % tiles[d] * (d == column ? width : d == row ? height : 1);
        out += index[d] * to_strides[d] * item;
        in += index[d] * from_strides[d] * item;
      }
      const Index rows = std::min(height, shape[row] - index[row]);
      const Index columns = std::min(width, shape[column] - index[column]);
      if (transposes && item == 4 && to_strides[column] == 1) {
        transpose_words(out, to_strides[row], in, from_strides[column], rows, columns);
        continue;
      }
      for (Index i = 0; i < rows; ++i) {
        copy_run(out + i * to_strides[row] * item, to_strides[column], in + i * from_strides[row] * item,
                 from_strides[column], columns, item);
      }
    }
  });
}

}  // namespace samegrad::detail::cpu
