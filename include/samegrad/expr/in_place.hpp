// `+=` and its kin, each one fused kernel. They read all that they need before they write, and outside `NoGrad` throw
// if either side needs a gradient.
#pragma once

#include <utility>

#include "samegrad/expr/operators.hpp"

namespace samegrad {
namespace detail {

template <class F, class T, class D, class Y>
Tensor<T, D> update(const char* op, const Tensor<T, D>& x, Y&& y) {
  const Array& target = writable(op, x);
  auto value = expression<F>(x, std::forward<Y>(y));
  if constexpr (Fusable<decltype(value)>) {
    using Parts = PartsOf<decltype(value)>;
    if (ExprAccess::is_evaluated(value)) {
      check_untracked_source(op, tracks(ExprAccess::stored_value(value)));
      assign(op, target, array_of(ExprAccess::stored_value(value)));
    } else {
      evaluate_into(op, target, ExprAccess::call<true>(value),
                    forward_kernel<typename Parts::Tree, typename Parts::Compute, D>);
    }
  }
  return x;
}

}  // namespace detail

#define SG_DETAIL_IN_PLACE(symbol, Name)                                                             \
  template <TensorLike X, class Y>                                                                   \
  requires detail::Arguments<X, Y> detail::TensorOf<X>                                               \
  operator symbol(const X& x, Y&& y) {                                                               \
    return detail::update<detail::fn::Name##_fn>(#symbol, detail::evaluated(x), std::forward<Y>(y)); \
  }
SG_DETAIL_IN_PLACE(+=, add)
SG_DETAIL_IN_PLACE(-=, sub)
SG_DETAIL_IN_PLACE(*=, mul)
SG_DETAIL_IN_PLACE(/=, div)
#undef SG_DETAIL_IN_PLACE

}  // namespace samegrad
