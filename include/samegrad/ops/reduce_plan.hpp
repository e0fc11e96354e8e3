// What all reductions share: their dimensions, and their rule for split tensors.
#pragma once

#include <algorithm>
#include <concepts>
#include <span>

#include "samegrad/tensor/array/array_views.hpp"
#include "samegrad/tensor/array/broadcast.hpp"
#include "samegrad/tensor/views.hpp"

namespace samegrad {

struct ReduceOptions {
  /// Keeps each reduced dimension, with one element.
  bool keepdim = false;
};

namespace detail {

/// `{.keepdim = true}`, or PyTorch's positional `true`.
template <class K>
concept KeepDim = std::same_as<K, ReduceOptions> || std::same_as<K, bool>;

inline bool keeps(bool keepdim) { return keepdim; }
inline bool keeps(ReduceOptions options) { return options.keepdim; }

struct ReducedShape {
  /// No `wanted` dimensions means all.
  SG_DETAIL_COMPILED ReducedShape(const char* op, const Shape& input, const Shape& wanted, bool keepdim) : kept(input) {
    for (const Index dim : wanted) {
      const unsigned bit = 1U << wrap_any_dim(op, dim, input);
      if ((dims & bit) != 0) fail(op, "the dimensions ", wanted, " name one of ", input, " twice");
      dims |= bit;
    }
    if (wanted.empty()) dims = (1U << input.rank()) - 1;
    for (int d = 0; d < input.rank(); ++d) {
      if (has(d)) count *= std::exchange(kept[d], 1);
      if (!has(d) || keepdim) result.push_back(kept[d]);
    }
  }

  bool has(int dim) const { return dim >= 0 && ((dims >> dim) & 1U) != 0; }

  unsigned dims = 0;
  Index count = 1;  // of the elements in each result
  Shape kept;       // with the reduced extents 1
  Shape result;
};

/// Runs a `reduce` kernel over inputs that are broadcast to `shape`, into the shape `plan.kept`. If that reduces the
/// rows of a split input, the shards' results follow `across_rows`; `by_rows` there means that the input is gathered.
SG_DETAIL_COMPILED Array reduce_elements(const char* op, const Kind* kind, const Shape& shape, const ReducedShape& plan,
                                         List<const Array*> inputs, RowOutput::Rule across_rows, StridedKernel kernel) {
  int axis = broadcast_axis(shape, inputs);
  if (plan.has(axis) && across_rows == RowOutput::Rule::by_rows) axis = unsplit;
  const RowOutput output{kind, plan.kept, row_major(shape.rank()),
                         plan.has(axis) ? across_rows : RowOutput::Rule::by_rows, axis};
  Array result;
  over_elements(op, shape, axis, inputs, {&output, 1}, {&result, 1}, kernel);
  if (plan.has(0) && shape.rank() > 0 &&
      std::none_of(inputs.begin(), inputs.end(), [](auto* a) { return a->is_split(); })) {
    note_statistic(result, shape[0]);
  }
  return result;
}

}  // namespace detail
}  // namespace samegrad
