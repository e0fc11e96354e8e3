// The product of elements.
#pragma once

#include "samegrad/ops/join.hpp"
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

/// For each element of a matrix, the product of the others in its row. It multiplies pairs, then pairs of those, and
/// never divides, so that its derivatives are right at zeros too.
SG_DETAIL_COMPILED_COLD AnyTensor products_of_others(Vjp& pass, const AnyTensor& x) {
  const Index height = array_of(x).shape[0];
  const Index width = array_of(x).shape[1];
  if (width <= 1) return views::expand(pass.evaluate(1), {height, width});
  const AnyTensor even = join_tensors({x, views::expand(pass.evaluate(1), {height, width % 2})}, 1, false);
  const Lazy left = views::slice(even, 1, 0, INT64_MAX, 2);
  const Lazy right = views::slice(even, 1, 1, INT64_MAX, 2);
  const Lazy rest = products_of_others(pass, pass.evaluate(left * right));
  const AnyTensor pairs = join_tensors({pass.evaluate(rest * right), pass.evaluate(rest * left)}, 2, true);
  return views::narrow(views::reshape(pairs, array_of(even).shape), 1, 0, width);
}

SG_DETAIL_COMPILED_COLD void product_vjp(Vjp& pass, const Shape& dims) {
  const Shape& shape = pass.form(0).shape;
  const ReducedShape plan("prod", shape, dims, true);
  views::Permute reduced_last{{{"prod"}}, row_major(shape.rank())};
  std::stable_partition(reduced_last.dims.begin(), reduced_last.dims.end(),
                        [&](Index d) { return !plan.has(static_cast<int>(d)); });
  const AnyTensor x = views::permute(pass.input(0, 0), reduced_last.dims);
  const AnyTensor others = products_of_others(pass, views::reshape(x, {plan.kept.numel(), plan.count}));
  pass.send(0, guarded(Lazy(views::reshape(pass.grad(), plan.kept)),
                       views::permute(views::reshape(others, array_of(x).shape), reduced_last.inverse().dims)));
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> product_of(const Tensor<T, D>& x, const Shape& dims, bool keepdim);

/// Saves its input.
template <class T, class D>
struct Product : Op {
  Shape dims;

  void describe(Attributes& out) const { out.add("dims", dims); }
  void vjp(Vjp& pass) const { product_vjp(pass, dims); }

  // The derivative is the product of the other elements, which division gives only once zeros are left out.
  void backward(Backward& pass) const {
    const Tensor<T, D> input = wrap<T, D>(pass.saved(0));
    const Tensor<T, D> is_zero = where(input == 0, T{1}, T{0});
    const Tensor<T, D> factors = input + is_zero;
    const Tensor<T, D> whole = product_of(factors, dims, true);
    const Tensor<T, D> g = wrap<T, D>(reshaped(name, pass.grad(), whole.shape()));
    pass.send(0, array_of(evaluated(where(sum(is_zero, dims, true) > is_zero, 0, g * (whole / factors)))));
  }
};

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> product_of(const Tensor<T, D>& x, const Shape& dims, bool keepdim) {
  const ReducedShape plan("prod", x.shape(), dims, keepdim);
  const Array kept = fold<ProductReducer<T>, T, D>("prod", array_of(x), plan, RowOutput::Rule::by_rows);
  return Tensor<T, D>(record(Product<T, D>{{"prod"}, dims}, reshaped("prod", kept, plan.result), {x}, {array_of(x)}));
}

}  // namespace detail

/// Over one dimension, several or, by default, all, of a floating-point tensor.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
detail::TensorOf<X> prod(const X& x, const Shape& dims = {}, K options = {}) {
  return cast<detail::ElementOf<X>>(detail::product_of(detail::widened(x), dims, detail::keeps(options)));
}

}  // namespace samegrad
