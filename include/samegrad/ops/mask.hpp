// Fills or selects the elements that a mask marks, and keeps a triangle of a matrix.
#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include "samegrad/backend/portable/scan.hpp"
#include "samegrad/expr/operators.hpp"
#include "samegrad/ops/take.hpp"

namespace samegrad {
namespace detail::indexing {

template <class X, class M>
constexpr bool require_mask() {
  static_assert(holds<std::same_as<ElementOf<M>, bool>>, "samegrad: a mask is a tensor of bool, such as x > 0");
  return std::same_as<ElementOf<M>, bool> && require_same_device<X, M>();
}

/// Turns the running count of marks into each row's place in the selection, or -1.
struct PlaceOfRow {
  const std::int64_t* marks;
  std::int64_t* counts;

  SG_HOST_DEVICE void operator()(Index i) const { counts[i] = marks[i] != 0 ? counts[i] - 1 : -1; }
};

struct RowOfPlace {
  const std::int64_t* places;
  std::int64_t* rows;

  SG_HOST_DEVICE void operator()(Index i) const {
    if (places[i] >= 0) rows[places[i]] = i;
  }
};

/// The form of a selection from `table`, given how many rows each of its shards keeps.
SG_DETAIL_OUTLINE inline Form selection_form(Form table, const Array& counts) {
  std::vector<Index> kept(static_cast<std::size_t>(counts.numel()));
  download(kept.data(), counts);
  if (table.is_whole()) {
    table.shape[0] = kept[0];
    return table;
  }
  std::vector<Index> bounds{0};
  auto next = kept.begin();
  for (int s = 0; s < table.group().size(); ++s) {
    bounds.push_back(bounds.back() + (table.partition->rows(s) > 0 ? *next++ : 0));
  }
  table.shape[0] = bounds.back();
  table.partition = make_ref<Partition>(table.partition->group, std::move(bounds));
  return table;
}

template <class T, class D>
void take_rows_part(const Array& table, const Array& index, const Array& picks) {
  const Lookup at{1, table.shape[0], index.numel(), product(table.shape, 1, table.rank()), true};
  take_part<T, D>(at, table, index, picks);
}

/// The rows of `x` that the list `mask` marks. They stay on their shards.
template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> marked_rows(const char* op, const Tensor<T, D>& x, const Tensor<bool, D>& mask) {
  const Array marks = converted<std::int64_t, bool, D>(dense(array_of(mask)));
  const auto numbered =
      over_rows(op, {rows(marks, 0), rows(array_of(x), 0)},
                {new_rows(marks.kind, marks.shape, 0), new_per_shard(marks.kind, {})}, [](const Shard& shard) {
                  const Exec<D> on{shard.device};
                  const Index n = shard.in(0).numel();
                  if (n == 0) return fill_zero(shard.out(1));
                  const auto* marked = shard.in(0).data<std::int64_t>();
                  auto* counts = shard.out(0).data<std::int64_t>();
                  scan_lines(on, {1, n, 1}, false, marked, counts);
                  copy_into(shard.out(1), narrowed(shard.out(0), 0, n - 1, 1));
                  for_each(on, n, PlaceOfRow{marked, counts});
                });
  const Array& places = numbered[0];
  const Array table = dense(lying_as(op, array_of(x), places));
  const Array out = new_like(selection_form(table, numbered[1]), table.kind, row_major(table.rank()));
  for_each_part(out, [&](std::size_t i) {
    const Array& part = out.parts()[i];
    const Array index = new_array(marks.kind, part.device, {part.shape[0]});
    for_each(Exec<D>{part.device}, places.parts()[i].numel(),
             RowOfPlace{places.parts()[i].data<std::int64_t>(), index.data<std::int64_t>()});
    take_rows_part<T, D>(table.parts()[i], index, part);
  });
  return Tensor<T, D>(record(op, out, {x}, {places}, [](Backward& pass) {
    const Array grad = dense(pass.grad());
    Form form = pass.saved(0);
    form.shape = pass.form(0).shape;
    const Array spread = new_like(form, grad.kind, row_major(form.rank()));
    for_each_part(spread, [&](std::size_t i) {
      take_rows_part<T, D>(grad.parts()[i], pass.saved(0).parts()[i], spread.parts()[i]);
    });
    pass.send(0, spread);
  }));
}

/// Entry i of the matrix [elements, dimensions] that holds the position of each element of `shape`.
struct Coordinate {
  Shape shape;

  SG_HOST_DEVICE Index operator()(Index i) const {
    Index rest = i / shape.rank();
    const Index dim = i % shape.rank();
    for (Index d = shape.rank() - 1; d > dim; --d) rest /= shape[d];
    return rest % shape[dim];
  }
};

struct InTriangle {
  bool lower;
  Index columns;
  Index diagonal;

  SG_HOST_DEVICE bool operator()(Index i) const {
    const Index above = i % columns - i / columns;
    return lower ? above <= diagonal : above >= diagonal;
  }
};

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> triangle(const char* op, const Tensor<T, D>& x, bool lower, Index diagonal) {
  if (x.dim() < 2) fail(op, "the tensor must have at least 2 dimensions, got ", x.shape());
  const InTriangle rule{lower, x.size(-1), diagonal};
  return where(wrap<bool, D>(tabulated<bool, D>(array_of(x).device, {x.size(-2), x.size(-1)}, rule)), x, T{});
}

}  // namespace detail::indexing

/// `x`, with `value` wherever `mask` is true. The mask is broadcast to the shape of `x`.
template <TensorLike X, TensorLike M, detail::Number S>
detail::TensorOf<X> masked_fill(const X& x, const M& mask, S value) {
  if constexpr (detail::indexing::require_mask<X, M>()) {
    detail::check_broadcasts_to("masked_fill", mask.shape(), x.shape());
    return where(mask, value, x);
  } else {
    return {};
  }
}

/// The list of the elements where `mask` is true, in row-major order, after broadcasting the two. The host waits to
/// learn its length.
template <TensorLike X, TensorLike M>
detail::TensorOf<X> masked_select(const X& x, const M& mask) {
  if constexpr (detail::indexing::require_mask<X, M>()) {
    const Shape shape = detail::broadcast_shapes("masked_select", x.shape(), mask.shape());
    return detail::indexing::marked_rows("masked_select", x.expand(shape).flatten(), mask.expand(shape).flatten());
  } else {
    return {};
  }
}

/// The position of each element that is not 0, as [count, x.dim()], in row-major order. The host waits for the count.
template <TensorLike X>
Tensor<std::int64_t, detail::DeviceOf<X>> nonzero(const X& x) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  const Tensor<bool, D> marks = cast<bool>(x).flatten();
  const detail::Array places =
      ix::tabulated<std::int64_t, D>(array_of(marks).device, {x.numel(), x.dim()}, ix::Coordinate{x.shape()});
  return ix::marked_rows("nonzero", detail::wrap<std::int64_t, D>(places), marks);
}

/// Each matrix in the last two dimensions, with zeros above a diagonal: 0 is the main one, and 1 the one above it.
template <TensorLike X>
detail::TensorOf<X> tril(const X& x, std::int64_t diagonal = 0) {
  return detail::indexing::triangle("tril", detail::evaluated(x), true, diagonal);
}

/// The same, with zeros below it.
template <TensorLike X>
detail::TensorOf<X> triu(const X& x, std::int64_t diagonal = 0) {
  return detail::indexing::triangle("triu", detail::evaluated(x), false, diagonal);
}

}  // namespace samegrad
