// The product of elements.
#pragma once

#include "samegrad/ops/reduce_statistics.hpp"

namespace samegrad {
namespace detail {

template <class T>
struct ProductReducer {
  using Accumulator = double;
  using Result = T;
  static constexpr bool uses_position = false;

  SG_HOST_DEVICE static double identity() { return 1; }
  SG_HOST_DEVICE static double lift(T x, Index /*position*/) { return x; }
  SG_HOST_DEVICE static double combine(double a, double b) { return a * b; }
  SG_HOST_DEVICE T finish(double product) const { return static_cast<T>(product); }
};

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> product_of(const Tensor<T, D>& x, const Shape& dims, bool keepdim) {
  const ReducedShape plan("prod", x.shape(), dims, keepdim);
  const Array kept = fold<ProductReducer<T>, T, D>("prod", array_of(x), plan, RowOutput::Rule::by_rows);
  return Tensor<T, D>(record("prod", reshaped("prod", kept, plan.result), {x}, {array_of(x)}, [dims](Backward& pass) {
    // The derivative is the product of the other elements, which division gives only once zeros are left out.
    const Tensor<T, D> input = wrap<T, D>(pass.saved(0));
    const Tensor<T, D> is_zero = where(input == 0, T{1}, T{0});
    const Tensor<T, D> factors = input + is_zero;
    const Tensor<T, D> whole = product_of(factors, dims, true);
    const Tensor<T, D> g = wrap<T, D>(reshaped("prod", pass.grad(), whole.shape()));
    pass.send(0, array_of(evaluated(where(sum(is_zero, dims, true) > is_zero, 0, g * (whole / factors)))));
  }));
}

}  // namespace detail

/// Over one dimension, several or, by default, all, of a floating-point tensor.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
detail::TensorOf<X> prod(const X& x, const Shape& dims = {}, K options = {}) {
  return cast<detail::ElementOf<X>>(detail::product_of(detail::widened(x), dims, detail::keeps(options)));
}

}  // namespace samegrad
