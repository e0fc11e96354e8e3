// Running sums along a dimension.
#pragma once

#include <cstdint>
#include <type_traits>

#include "samegrad/backend/portable/scan.hpp"
#include "samegrad/ops/take.hpp"

namespace samegrad {
namespace detail::indexing {

template <class T, class D>
SG_DETAIL_OUTLINE Array running_sums(const Array& source, int dim, bool reverse) {
  const Shape order = result_order(source);
  const Array a = dense(source, order);
  const int axis = axis_apart_from(a, dim);
  note_arguments("cumsum", a, dim);
  return over_rows("cumsum", {rows(a, axis)}, new_rows(a.kind, a.shape, axis).in_order(order), [&](const Shard& shard) {
    const Array& in = shard.in(0);
    scan_lines<D, T>(Exec<D>{shard.device}, lines_of(in.shape, order, dim), reverse, in.data<T>(),
                     shard.out().data<T>());
  });
}

template <class T, class D>
struct Cumsum : Op {
  int dim;

  void describe(Attributes& out) const { out.add("dim", {dim}); }
  Array apply(const Array& x, const Form& /*result*/, const Array& /*saved*/) const {
    return running_sums<T, D>(x, dim, false);
  }
  Array transpose(const Array& g, const Form& /*input*/, const Array& /*saved*/) const {
    return running_sums<T, D>(g, dim, true);
  }
};

}  // namespace detail::indexing

/// Each element is the sum of those up to it along `dim`. Floats add in double, and other dtypes give int64.
template <TensorLike X,
          class T = std::conditional_t<Floating<detail::ElementOf<X>>, detail::ElementOf<X>, std::int64_t>>
Tensor<T, detail::DeviceOf<X>> cumsum(const X& x, std::int64_t dim) {
  using D = detail::DeviceOf<X>;
  const Tensor<T, D> in = cast<T>(x);
  const int d = detail::wrap_any_dim("cumsum", dim, in.shape());
  if (in.dim() == 0) return in.clone();
  const detail::indexing::Cumsum<T, D> op{{"cumsum"}, d};
  return Tensor<T, D>(detail::record<T>(op, op.apply(array_of(in), {}, {}), {in}));
}

}  // namespace samegrad
