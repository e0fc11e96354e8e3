// Arithmetic on shapes and strides: checks, broadcasting and memory order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "samegrad/core/shape.hpp"

namespace samegrad::detail {

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

/// `rank` copies of `value`.
inline Shape repeated(int rank, Index value) {
  Shape out;
  for (int d = 0; d < rank; ++d) out.push_back(value);
  return out;
}

inline Shape with_extent(Shape shape, int dim, Index extent) {
  shape[dim] = extent;
  return shape;
}

/// The product of the extents in [begin, end).
inline Index product(const Shape& shape, int begin, int end) {
  Index out = 1;
  for (int d = begin; d < end; ++d) out *= shape[d];
  return out;
}

/// Refuses negative extents, and shapes whose strides in bytes could overflow.
SG_DETAIL_COMPILED void check_shape(const char* op, const Shape& shape) {
  Index bytes = 8;
  for (const Index extent : shape) {
    if (extent < 0) fail(op, "extents cannot be negative: ", shape);
    if (__builtin_mul_overflow(bytes, std::max<Index>(extent, 1), &bytes)) {
      fail(op, "the shape ", shape, " has too many elements: the limit is 2^60");
    }
  }
}

/// Resolves a dimension number, which may count from the end, among `rank` dimensions.
SG_DETAIL_COMPILED int wrap_dim(const char* op, Index dim, int rank, const Shape& shape) {
  if (dim < -rank || dim >= rank) fail(op, "dimension ", dim, " is out of range for the shape ", shape);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}
inline int wrap_dim(const char* op, Index dim, const Shape& shape) { return wrap_dim(op, dim, shape.rank(), shape); }

/// `wrap_dim`, where a 0-d tensor counts as having one dimension.
inline int wrap_any_dim(const char* op, Index dim, const Shape& shape) {
  return wrap_dim(op, dim, std::max(shape.rank(), 1), shape);
}

SG_DETAIL_COMPILED Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  if (a == b) return a;
  Shape out = a.rank() >= b.rank() ? a : b;
  const Shape& other = a.rank() >= b.rank() ? b : a;
  for (int d = 0; d < other.rank(); ++d) {
    Index& extent = out[d + out.rank() - other.rank()];
    if (extent != other[d] && extent != 1 && other[d] != 1) fail(op, "shapes do not broadcast: ", a, " and ", b);
    if (extent == 1) extent = other[d];
  }
  return out;
}

/// Whether `shape` can be broadcast to `target`.
inline bool broadcasts_to(const Shape& shape, const Shape& target) {
  const int extra = target.rank() - shape.rank();
  return extra >= 0 && std::equal(shape.begin(), shape.end(), target.begin() + extra,
                                  [](Index own, Index wanted) { return own == 1 || own == wanted; });
}

/// The strides that read a tensor of `shape` and `strides` as if it had the shape `target`.
inline Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target) {
  Shape out = target;
  const int extra = target.rank() - shape.rank();
  for (int d = 0; d < target.rank(); ++d) out[d] = d < extra || shape[d - extra] != target[d] ? 0 : strides[d - extra];
  return out;
}

// An order lists the dimensions from the slowest in memory to the fastest.

inline Shape row_major(int rank) {
  Shape order;
  for (int d = 0; d < rank; ++d) order.push_back(d);
  return order;
}

/// Dimension 1 fastest: NHWC for images, OHWI for their filters.
inline Shape channels_last(int rank) {
  Shape order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// The order that `strides` follow. Dimensions that have no say (one element, or broadcast) keep their place.
SG_DETAIL_COMPILED Shape order_of(const Shape& shape, const Shape& strides) {
  Shape order = row_major(shape.rank());
  const auto has_say = [&](Index d) { return shape[d] > 1 && strides[d] != 0; };
  for (int i = 0; i < order.rank(); ++i) {
    for (int j = i + 1; j < order.rank() && has_say(order[i]); ++j) {
      if (has_say(order[j]) && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
    }
  }
  return order;
}

inline Shape dense_strides(const Shape& shape, const Shape& order) {
  Shape strides = shape;
  Index stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= std::max<Index>(shape[order[i]], 1);
  }
  return strides;
}

/// Whether the elements lie in `order` with no gaps and no repeats.
inline bool is_dense(const Shape& shape, const Shape& strides, const Shape& order) {
  Index stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    const Index d = order[i];
    if (shape[d] != 1 && strides[d] != stride) return shape.numel() == 0;
    stride *= shape[d];
  }
  return true;
}

/// How many elements of storage lie between the first and the last that a view touches, both included.
inline Index footprint(const Shape& shape, const Shape& strides) {
  Index last = 0;
  for (int d = 0; d < shape.rank(); ++d) last += (shape[d] - 1) * strides[d];
  return shape.numel() == 0 ? 0 : last + 1;
}

/// The strides that give the same elements, in the same logical order, the shape `target`; none if that needs a copy.
SG_DETAIL_COMPILED std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                                         const Shape& target) {
  Shape out = dense_strides(target, row_major(target.rank()));
  if (shape.numel() <= 1) return out;
  // Walk both shapes from the end. `left` elements remain in the current evenly strided run of the source.
  int source = shape.rank() - 1;
  Index left = 1;
  Index stride = 1;
  for (int d = target.rank() - 1; d >= 0; --d) {
    for (; left % target[d] != 0; --source) {
      if (shape[source] == 1) continue;
      if (left == 1) stride = strides[source];
      if (strides[source] != stride * left) return std::nullopt;
      left *= shape[source];
    }
    out[d] = stride;
    stride *= target[d];
    left /= target[d];
  }
  return out;
}

}  // namespace samegrad::detail
