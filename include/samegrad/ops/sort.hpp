// Sorting along a dimension. It is stable on every device, and NaN counts as the largest value.
#pragma once

#include <cstdint>

#include "samegrad/ops/take.hpp"

namespace samegrad {

/// `auto [values, indices] = sort(x);` Gradients flow through the values.
template <class T, class D>
struct ValuesAndIndices {
  Tensor<T, D> values;
  Tensor<std::int64_t, D> indices;
};

struct SortOptions {
  bool descending = false;
};

struct TopkOptions {
  bool largest = true;
};

namespace detail::indexing {

/// The positions of the first `keep` elements along `dim`, once sorted.
template <class T, class D>
SG_DETAIL_OUTLINE Array sorted_positions(const char* op, const Array& source, int dim, Index keep, bool descending) {
  const Array a = dense(source);
  const int axis = axis_apart_from(a, dim);
  const RowOutput output = new_rows(kind_of<std::int64_t, D>, with_extent(a.shape, dim, keep), axis);
  return over_rows(op, {rows(a, axis)}, output, [&](const Shard& shard) {
    const Exec<D> on{shard.device};
    const Lines lines = lines_of(shard.in(0).shape, row_major(a.rank()), dim);
    const SortedLines sorted(on, shard.in(0).data<T>(), lines, keep, descending);
    const Lines kept{lines.outer, keep, lines.inner};
    for_each(on, kept.elements(),
             SortedPositions{kept, lines.length, sorted.entries(), shard.out().data<std::int64_t>()}, 16);
  });
}

template <class T, class D>
ValuesAndIndices<T, D> first_sorted(const char* op, const Tensor<T, D>& x, int dim, Index keep, bool descending) {
  const Array positions = sorted_positions<T, D>(op, array_of(x), dim, keep, descending);
  return {take({op, dim, false}, x, positions), wrap<std::int64_t, D>(positions)};
}

}  // namespace detail::indexing

template <TensorLike X>
ValuesAndIndices<detail::ElementOf<X>, detail::DeviceOf<X>> sort(const X& x, std::int64_t dim = -1,
                                                                 SortOptions options = {}) {
  const int d = detail::wrap_dim("sort", dim, x.shape());
  return detail::indexing::first_sorted("sort", detail::evaluated(x), d, x.size(d), options.descending);
}

/// The indices of `sort`.
template <TensorLike X>
Tensor<std::int64_t, detail::DeviceOf<X>> argsort(const X& x, std::int64_t dim = -1, SortOptions options = {}) {
  using D = detail::DeviceOf<X>;
  const int d = detail::wrap_dim("argsort", dim, x.shape());
  return detail::wrap<std::int64_t, D>(detail::indexing::sorted_positions<detail::ElementOf<X>, D>(
      "argsort", array_of(detail::evaluated(x)), d, x.size(d), options.descending));
}

/// The `k` largest elements along `dim`, or the smallest, in order. Of equal ones the first is taken.
template <TensorLike X>
ValuesAndIndices<detail::ElementOf<X>, detail::DeviceOf<X>> topk(const X& x, std::int64_t k, std::int64_t dim = -1,
                                                                 TopkOptions options = {}) {
  const int d = detail::wrap_dim("topk", dim, x.shape());
  if (k < 0 || k > x.size(d)) detail::fail("topk", "cannot take ", k, " along dimension ", dim, " of ", x.shape());
  return detail::indexing::first_sorted("topk", detail::evaluated(x), d, k, options.largest);
}

}  // namespace samegrad
