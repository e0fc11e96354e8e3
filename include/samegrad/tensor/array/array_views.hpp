// Views of arrays, with arguments already checked. They carry a split dimension along, or gather if they cannot.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "samegrad/tensor/split/engine.hpp"

namespace samegrad::detail {

/// Dimension d of the result is `dims[d]` of `a`.
SG_DETAIL_COMPILED Array permuted(const Array& a, const Shape& dims) {
  Array out = a;
  for (int d = 0; d < dims.rank(); ++d) {
    out.shape[d] = a.shape[dims[d]];
    out.strides[d] = a.strides[dims[d]];
    if (dims[d] == a.axis) out.axis = d;
  }
  return a.is_whole() ? out : from_pieces(out, [&](int slot) { return permuted(a.piece(slot), dims); });
}

/// `narrowed`, for an array that may be split. Rows stay where they are.
SG_DETAIL_COMPILED Array sliced(const Array& a, int dim, Index start, Index length, Index step = 1) {
  Array out = narrowed(a, dim, start, length, step);
  if (a.is_whole()) return out;
  if (dim != a.axis) return from_pieces(out, [&](int s) { return narrowed(a.piece(s), dim, start, length, step); });
  std::vector<Index> bounds;
  bounds.reserve(a.partition->bounds.size());
  for (const Index row : a.partition->bounds) {
    bounds.push_back(row <= start ? 0 : std::min((row - start - 1) / step + 1, length));
  }
  out.partition = a.partition->with_bounds(std::move(bounds));
  return from_pieces(out, [&](int s) {
    const Index count = out.partition->rows(s);
    const Index first = count == 0 ? 0 : start + out.partition->begin(s) * step - a.partition->begin(s);
    return narrowed(a.piece(s), dim, first, count, step);
  });
}

SG_DETAIL_COMPILED Array expanded(const char* op, const Array& a, const Shape& shape) {
  Array out = a;
  out.shape = shape;
  out.strides = broadcast_strides(a.shape, a.strides, shape);
  if (a.is_whole()) return out;
  out.axis += shape.rank() - a.rank();
  if (shape[out.axis] != a.shape[a.axis]) return expanded(op, gathered(op, a), shape);
  return from_pieces(out, [&](int slot) { return expanded(op, a.piece(slot), piece_shape(out, slot)); });
}

/// The dimension of `shape` along which the pieces of `a` are still whole rows, or `unsplit`.
inline int reshaped_axis(const Form& a, const Shape& shape) {
  if (a.numel() == 0) return unsplit;
  const Index row = product(a.shape, a.axis + 1, a.rank());
  int found = unsplit;
  for (int d = 0; d < shape.rank(); ++d) {
    if (product(shape, 0, d) != product(a.shape, 0, a.axis)) continue;
    if (shape[d] == a.shape[a.axis]) return d;
    const auto on_boundary = [&](Index bound) { return bound * row % product(shape, d + 1, shape.rank()) == 0; };
    if (found == unsplit && std::all_of(a.partition->bounds.begin(), a.partition->bounds.end(), on_boundary)) found = d;
  }
  return found;
}

/// A view if the strides allow one, and otherwise a row-major copy.
SG_DETAIL_COMPILED Array reshaped(const char* op, const Array& a, const Shape& shape) {
  const std::optional<Shape> strides = reshaped_strides(a.shape, a.strides, shape);
  if (!strides) return reshaped(op, copy_of(a, row_major(a.rank())), shape);
  Array out = a;
  out.shape = shape;
  out.strides = *strides;
  if (a.is_whole()) return out;
  if (a.is_split()) {
    out.axis = reshaped_axis(a, shape);
    if (out.axis == unsplit) return reshaped(op, gathered(op, a), shape);
    if (shape[out.axis] != a.shape[a.axis]) {
      std::vector<Index> bounds = a.partition->bounds;
      const Index row = product(a.shape, a.axis + 1, a.rank());
      for (Index& bound : bounds) bound = bound * row / product(shape, out.axis + 1, shape.rank());
      out.partition = a.partition->with_bounds(std::move(bounds));
    }
  }
  return from_pieces(out, [&](int slot) { return reshaped(op, a.piece(slot), piece_shape(out, slot)); });
}

}  // namespace samegrad::detail
