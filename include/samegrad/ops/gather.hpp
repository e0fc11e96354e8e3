// Reads and writes along a dimension through a tensor of indices. Each returns a new tensor, and throws for an index
// that is out of range. Sums over a repeated index add in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "samegrad/expr/operators.hpp"
#include "samegrad/ops/pad.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad {
namespace detail::indexing {

/// Checks that `index` has the rank of `shape`, and fits in it along every dimension but `except`.
SG_DETAIL_COMPILED void check_fits(const char* op, const Shape& index, const char* noun, const Shape& shape,
                                   int except) {
  if (index.rank() != shape.rank()) {
    fail(op, "the index ", index, " and the ", noun, " ", shape, " must have the same number of dimensions");
  }
  for (int d = 0; d < shape.rank(); ++d) {
    if (d == except || index[d] <= shape[d]) continue;
    fail(op, "the index ", index, " is larger than the ", noun, " ", shape, " along dimension ", d);
  }
}

/// The first elements of `x` along each dimension.
template <class T, class D>
Tensor<T, D> corner(Tensor<T, D> x, const Shape& shape) {
  for (int d = 0; d < shape.rank(); ++d) x = x.size(d) == shape[d] ? x : x.narrow(d, 0, shape[d]);
  return x;
}

/// The opposite of `corner`, with zeros.
template <class T, class D>
Tensor<T, D> grown(const char* op, const Tensor<T, D>& x, const Shape& shape) {
  return x.shape() == shape ? x : framed(op, x, repeated(shape.rank(), 0), shape, T{});
}

/// An index with the rank of its table, checked.
template <class D>
struct Along {
  Pick pick;
  Array index;
  Shape picks;
  Shape table;  ///< of the corner that the index reaches

  SG_DETAIL_OUTLINE Along(const char* op, const Shape& shape, Index dim, Array given)
      : pick{op, wrap_dim(op, dim, shape), false}, picks(given.shape) {
    check_fits(op, picks, "input", shape, pick.dim);
    table = with_extent(picks, pick.dim, shape[pick.dim]);
    // An index that was expanded from a list, as graph networks use, is worth treating as that list.
    pick.shared = given.numel() > 0 && axis_apart_from(given, pick.dim) == unsplit;
    for (int d = 0; d < picks.rank(); ++d) pick.shared &= d == pick.dim || picks[d] == 1 || given.strides[d] == 0;
    if (pick.shared) {
      for (int d = 0; d < picks.rank(); ++d) given = d == pick.dim ? given : sliced(given, d, 0, 1);
      given = reshaped(op, given, {picks[pick.dim]});
    }
    index = checked_index<D>(op, given, shape[pick.dim]);
  }

  template <class T>
  Tensor<T, D> source(const Tensor<T, D>& src) const {
    check_fits(pick.op, picks, "source", src.shape(), -1);
    return corner(src, picks);
  }
};

/// For each place in the table, the last pick that names it, or -1.
template <class D>
SG_DETAIL_OUTLINE Array last_matches(const Along<D>& along) {
  const Pick& pick = along.pick;
  const Shape shape = pick.shared ? Shape{along.table[pick.dim]} : along.table;
  const Pick local{pick.op, pick.shared ? 0 : pick.dim, pick.shared};
  const int axis = axis_apart_from(along.index, local.dim);
  const auto kernel = [&](const Shard& shard) {
    const Exec<D> on{shard.device};
    const Lookup at = local.lookup(shard.out().shape, row_major(shape.rank()), shard.in(0).shape);
    with_sorted_index(on, at, shard.in(0).data<std::int64_t>(), [&](SortedIndex sorted) {
      run_lookup(on, LastMatch{at, sorted, shard.out().data<std::int64_t>()});
    });
  };
  return over_rows(pick.op, {rows(along.index, axis)}, new_rows(along.index.kind, shape, axis), kernel);
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> scatter_tensor(const char* op, const Tensor<T, D>& x, Index dim, const Array& index,
                                              const Tensor<T, D>& src) {
  const Along<D> along(op, x.shape(), dim, index);
  const Array last = last_matches(along);
  Tensor<bool, D> named = wrap<std::int64_t, D>(last) >= 0;
  if (along.pick.shared) {
    named = named.reshape(with_extent(repeated(index.rank(), 1), along.pick.dim, named.numel())).expand(along.table);
  }
  return where(grown(op, named, x.shape()), grown(op, take(along.pick, along.source(src), last), x.shape()), x);
}

inline Array as_list(const char* op, const Array& index) {
  if (index.rank() > 1) fail(op, "the index must have at most one dimension, got ", index.shape);
  return reshaped(op, index, {index.numel()});
}

}  // namespace detail::indexing

/// The slices of `x` along `dim` that the list `index` names.
template <TensorLike X, TensorLike I>
detail::TensorOf<X> index_select(const X& x, std::int64_t dim, const I& index) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  const ix::Pick pick{"index_select", detail::wrap_dim("index_select", dim, x.shape()), true};
  const detail::Array list = ix::as_list(pick.op, ix::index_array<D>(index));
  return ix::take(pick, detail::evaluated(x), ix::checked_index<D>(pick.op, list, x.size(dim)));
}

/// `x`, with slice i of `src` along `dim` added to its slice `index[i]`.
template <TensorLike X, TensorLike I, TensorLike S>
detail::TensorOf<X> index_add(const X& x, std::int64_t dim, const I& index, const S& src) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  if constexpr (detail::require_same_type<X, S>()) {
    const ix::Pick pick{"index_add", detail::wrap_dim("index_add", dim, x.shape()), true};
    const detail::Array list = ix::as_list(pick.op, ix::index_array<D>(index));
    const Shape wanted = pick.picks_shape(x.shape(), list.shape);
    if (src.shape() != wanted) detail::fail(pick.op, "the source must have the shape ", wanted, ", got ", src.shape());
    return x + ix::sum_into(pick, detail::evaluated(src), ix::checked_index<D>(pick.op, list, x.size(dim)), x.shape());
  } else {
    return {};
  }
}

/// For a matrix its diagonal, and for a list the matrix that has it as one.
template <TensorLike X>
detail::TensorOf<X> diag(const X& x) {
  if (x.dim() < 1 || x.dim() > 2) detail::fail("diag", "the tensor must have 1 or 2 dimensions, got ", x.shape());
  const std::int64_t n = std::min(x.size(0), x.size(-1));
  const auto places = arange<std::int64_t>(n, x.device()).unsqueeze(1);
  if (x.dim() == 1) return where(places == places.t(), x.unsqueeze(1), detail::ElementOf<X>{});
  const detail::indexing::Pick pick{"diag", 1, false};
  return detail::indexing::take(pick, x.narrow(0, 0, n), array_of(places)).squeeze(1);
}

// In the rest, `index` has the rank of `x`, and is no larger than `x` except along `dim`, nor than `src`. The formulas
// are for two dimensions and `dim` 1.

/// out[i][j] = x[i][index[i][j]]
template <TensorLike X, TensorLike I>
detail::TensorOf<X> gather(const X& x, std::int64_t dim, const I& index) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  const ix::Along<D> along("gather", x.shape(), dim, ix::index_array<D>(index));
  return ix::take(along.pick, ix::corner(detail::evaluated(x), along.table), along.index);
}

/// `x`, with out[i][index[i][j]] = src[i][j]. Where an index repeats, the last is written and alone gets a gradient.
template <TensorLike X, TensorLike I, TensorLike S>
detail::TensorOf<X> scatter(const X& x, std::int64_t dim, const I& index, const S& src) {
  if constexpr (detail::require_same_type<X, S>()) {
    return detail::indexing::scatter_tensor("scatter", detail::evaluated(x), dim,
                                            detail::indexing::index_array<detail::DeviceOf<X>>(index),
                                            detail::evaluated(src));
  } else {
    return {};
  }
}

template <TensorLike X, TensorLike I, detail::Number S>
detail::TensorOf<X> scatter(const X& x, std::int64_t dim, const I& index, S value) {
  return scatter(x, dim, index, full<detail::ElementOf<X>>({}, value, x.device()).expand(index.shape()));
}

/// `x`, with out[i][index[i][j]] += src[i][j].
template <TensorLike X, TensorLike I, TensorLike S>
detail::TensorOf<X> scatter_add(const X& x, std::int64_t dim, const I& index, const S& src) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  if constexpr (detail::require_same_type<X, S>()) {
    const ix::Along<D> along("scatter_add", x.shape(), dim, ix::index_array<D>(index));
    const auto sums = ix::sum_into(along.pick, along.source(detail::evaluated(src)), along.index, along.table);
    return x + ix::grown("scatter_add", sums, x.shape());
  } else {
    return {};
  }
}

}  // namespace samegrad
