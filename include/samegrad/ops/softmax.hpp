// Softmax and its logarithm.
#pragma once

#include <algorithm>
#include <cstdint>

#include "samegrad/backend/portable/softmax.hpp"
#include "samegrad/ops/arguments.hpp"

namespace samegrad {
namespace detail {

template <class T, class D>
SG_DETAIL_OUTLINE AnyTensor record_softmax(const char* op, const AnyTensor& input, Index dim, Softmax variant) {
  const Array& x = array_of(input);
  const int d = wrap_any_dim(op, dim, x.shape);
  const Index columns = std::max<Index>(x.rank() == 0 ? 1 : x.shape[d], 1);
  const Shape order = with_fastest(x.order(), d);
  const int axis = axis_apart_from(x, d);
  note_arguments(op, x, d);
  const Array y = over_rows(op, {rows(x, axis)}, new_rows(x.kind, x.shape, axis).in_order(order), [&](const Shard& s) {
    const Array in = dense(s.in(0), order);
    for_each_row(Exec<D>{s.device}, in.numel() / columns,
                 SoftmaxForward<T>{columns, variant, in.data<T>(), s.out().data<T>()}, 8 * columns);
  });
  if (d == 0 && x.is_whole()) note_rows_mixed(y);
  return record(op, y, {input}, {y}, [=](Backward& pass) {
    const Array& out = pass.saved(0);
    const auto kernel = [&](const Shard& s) {
      const Array dy = dense(s.in(1), order);
      for_each_row(Exec<D>{s.device}, dy.numel() / columns,
                   SoftmaxBackward<T>{columns, variant == Softmax::logarithm, s.in(0).data<T>(), dy.data<T>(),
                                      s.out().data<T>()},
                   4 * columns);
    };
    pass.send(0, over_rows(op, {rows(out, out.axis), rows(pass.grad(), out.axis)},
                           new_rows(out.kind, out.shape, out.axis).in_order(order), kernel));
  });
}

template <class X>
TensorOf<X> softmax_variant(const char* op, const X& x, Index dim, Softmax variant) {
  if constexpr (require_floating<X>()) {
    return TensorOf<X>(record_softmax<ElementOf<X>, DeviceOf<X>>(op, evaluated(x), dim, variant));
  } else {
    return {};
  }
}

}  // namespace detail

/// exp(x) / sum(exp(x)) along `dim`, with no overflow. 16-bit types compute in float.
template <TensorLike X>
detail::TensorOf<X> softmax(const X& x, std::int64_t dim) {
  return detail::softmax_variant("softmax", x, dim, detail::Softmax::plain);
}

template <TensorLike X>
detail::TensorOf<X> log_softmax(const X& x, std::int64_t dim) {
  return detail::softmax_variant("log_softmax", x, dim, detail::Softmax::logarithm);
}

}  // namespace samegrad
