// How an operation says along which dimensions its work divides, and what its kernel is given: see `over_rows.hpp`.
#pragma once

#include <cstddef>
#include <span>

#include "samegrad/core/array.hpp"

namespace samegrad::detail {

struct RowInput {
  const Array* array;
  int axis;
};

/// Each shard reads its own rows along `axis`. `unsplit` means `whole(a)`. An undefined array stays undefined.
inline RowInput rows(const Array& a, int axis) { return {&a, axis}; }
/// Each shard reads all of it.
inline RowInput whole(const Array& a) { return {&a, unsplit}; }

struct RowOutput {
  enum class Rule { by_rows, summed, partial, per_shard };

  const Kind* kind = nullptr;  // null: not wanted, and undefined in the kernel and in the result
  Shape shape;
  Shape order;
  Rule rule = Rule::by_rows;
  int axis = unsplit;
  const Array* existing = nullptr;

  /// Dense in this order, and not row-major.
  RowOutput in_order(const Shape& memory_order) const { return {kind, shape, memory_order, rule, axis, existing}; }
  RowOutput when(bool wanted) const { return wanted ? *this : RowOutput{}; }
};

// New outputs are uninitialised, and `shape` is that of the whole.

/// Each shard writes its own rows along `axis`, where the extent is that of the inputs' rows.
inline RowOutput new_rows(const Kind* kind, const Shape& shape, int axis) {
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::by_rows, axis};
}
/// Each shard writes all of it, and the result is the whole sum. Floating or int64.
inline RowOutput new_sum(const Kind* kind, const Shape& shape) {
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::summed};
}
/// The same for the gradient of a `whole` input, which `Backward::send` takes as partial.
inline RowOutput new_partial(const Kind* kind, const Shape& shape) {
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::partial};
}
/// One of those two, as `Backward::takes_sum` says.
inline RowOutput new_gradient(const Kind* kind, const Shape& shape, bool summed) {
  return summed ? new_sum(kind, shape) : new_partial(kind, shape);
}
/// Each shard writes [1, shape...], and the result is the whole [shards with rows, shape...].
inline RowOutput new_per_shard(const Kind* kind, Shape shape) {
  shape.insert(0, 1);
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::per_shard, 0};
}
/// Each shard writes its rows of `a`, which decides how the work divides: state the inputs' rows along `a.axis`.
inline RowOutput into(const Array& a) { return {a.kind, {}, {}, RowOutput::Rule::by_rows, a.axis, &a}; }

/// What a kernel is given: whole arrays on one device. Inputs that had to move are dense in the order that they had.
struct Shard {
  std::span<const RowInput> inputs;
  std::span<const Array> outputs;
  int device;
  Index first_row;  // among the whole's rows
  int ordinal;      // among the shards that have rows

  const Array& in(std::size_t i) const { return *inputs[i].array; }
  const Array& out(std::size_t i = 0) const { return outputs[i]; }
};

/// May run on several threads at once.
using ShardKernel = FunctionRef<void(const Shard&)>;

}  // namespace samegrad::detail
