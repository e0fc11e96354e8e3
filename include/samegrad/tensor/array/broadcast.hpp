// The rules for elementwise kernels over broadcast arrays, and for summing a gradient back down.
#pragma once

#include <array>
#include <span>

#include "samegrad/core/elementwise.hpp"
#include "samegrad/tensor/array/lineage.hpp"
#include "samegrad/tensor/array/over_rows.hpp"

namespace samegrad::detail {

/// The dimension of `shape` along which work on these arrays, broadcast to it, divides; or `unsplit`.
inline int broadcast_axis(const Shape& shape, List<const Array*> inputs) {
  for (const Array* a : inputs) {
    const int axis = a->axis + shape.rank() - a->rank();
    if (a->is_split() && a->shape[a->axis] == shape[axis]) return axis;
  }
  return unsplit;
}

/// How work on `shape`, divided along `axis`, reads an array that is broadcast to it.
inline RowInput broadcast_rows(const Array& a, const Shape& shape, int axis) {
  const int own = axis - (shape.rank() - a.rank());
  const bool has_rows = axis >= 0 && own >= 0 && a.shape[own] == shape[axis] && (shape[axis] != 1 || a.axis == own);
  return rows(a, has_rows ? own : unsplit);
}

/// The layout for a result: that of the first input with the most dimensions in memory.
SG_DETAIL_COMPILED Shape broadcast_order(const Shape& shape, List<const Array*> inputs) {
  Shape order = row_major(shape.rank());
  if (shape.rank() < 2) return order;
  const Array* lead = nullptr;
  int most = 1;
  for (const Array* a : inputs) {
    int count = 0;
    for (int d = 0; d < a->rank(); ++d) count += a->shape[d] > 1 && a->strides[d] != 0 ? 1 : 0;
    if (count <= most) continue;
    most = count;
    lead = a;
  }
  return lead == nullptr ? order : order_of(shape, broadcast_strides(lead->shape, lead->strides, shape));
}

/// Runs `map` or `reduce` on operands: the outputs, then the inputs.
using StridedKernel = FunctionRef<void(int device, const Shape& shape, std::span<Strided> operands)>;

/// Room for one kernel's operands that costs nothing until it is used.
class Operands {
 public:
  Operands() {}  // the union must stay uninitialised
  void add(const Array& a, const Shape& shape) { new (items_ + size_++) Strided(strided_as(a, shape)); }
  void add(const Strided& operand) { new (items_ + size_++) Strided(operand); }
  std::span<Strided> all() { return {items_, size_}; }

 private:
  union {
    Strided items_[max_operands];
  };
  std::size_t size_ = 0;
};

/// `over_rows` for a kernel whose operands are all broadcast to `shape`, and whose work divides along `axis`.
SG_DETAIL_COMPILED void over_elements(const char* op, const Shape& shape, int axis, List<const Array*> inputs,
                                      List<RowOutput> outputs, std::span<Array> results, StridedKernel kernel) {
  RowInput reads[max_operands];
  for (std::size_t i = 0; i < inputs.size(); ++i) reads[i] = broadcast_rows(*inputs[i], shape, axis);
  over_rows(op, {reads, inputs.size()}, outputs, results, [&](const Shard& shard) {
    Shape part = shape;
    for (std::size_t i = 0; axis >= 0 && i < inputs.size(); ++i) {
      if (reads[i].axis >= 0) part[axis] = shard.in(i).shape[reads[i].axis];
    }
    if (axis >= 0 && outputs[0].existing != nullptr) part = shard.out().shape;
    Operands operands;
    for (const Array& out : shard.outputs) operands.add(out, part);
    for (const RowInput& in : shard.inputs) operands.add(*in.array, part);
    kernel(shard.device, part, operands.all());
  });
}

/// A new array of `shape`, one element from each position of the inputs.
SG_DETAIL_COMPILED Array map_elements(const char* op, const Kind* kind, const Shape& shape, List<const Array*> inputs,
                                      StridedKernel kernel) {
  const int axis = broadcast_axis(shape, inputs);
  const RowOutput output{kind, shape, broadcast_order(shape, inputs), RowOutput::Rule::by_rows, axis};
  Array result;
  over_elements(op, shape, axis, inputs, {&output, 1}, {&result, 1}, kernel);
  return inheriting(std::move(result), inputs);
}

/// Undoes broadcasting, for a gradient: sums `a` down to `shape`. Summing over split rows gives a partial array.
SG_DETAIL_COMPILED Array sum_to(const char* op, const Array& a, const Shape& shape) {
  if (a.is_partial()) {
    return from_pieces(
        {a.kind, a.device, partial_axis, shape, dense_strides(shape, row_major(shape.rank())), a.partition},
        [&](int slot) { return sum_to(op, a.piece(slot), shape); });
  }
  const int extra = a.rank() - shape.rank();
  unsigned dims = 0;
  for (int d = 0; d < a.rank(); ++d) dims |= d < extra || shape[d - extra] == 1 ? 1U << d : 0U;
  const bool across_rows = a.is_split() && ((dims >> a.axis) & 1U) != 0;
  if (across_rows && a.kind->wide != nullptr) return sum_to(op, widened_array(a), shape);
  const RowOutput output = across_rows ? new_partial(a.kind, shape) : new_rows(a.kind, shape, a.axis - extra);
  return over_rows(op, {rows(a, a.axis)}, output, [&](const Shard& shard) {
    const Array& in = shard.in(0);
    std::array operands{strided_as(shard.out(), in.shape), in.strided()};
    a.kind->sum(shard.device, in.shape, dims, operands);
  });
}

}  // namespace samegrad::detail
