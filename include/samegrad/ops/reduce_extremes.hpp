// The largest and smallest elements, and their positions. NaN beats every number. Reducing nothing throws.
#pragma once

#include <cstdint>

#include "samegrad/ops/reduce_sum.hpp"

namespace samegrad {

// clang-format off
SG_DETAIL_SCALAR_FUNCTION(ties, floats, a == b || (a != a && b != b) ? K(1) : K(0), none, none, none)
// clang-format on

namespace detail {

inline ReducedShape plan_extreme(const char* op, const Shape& shape, const Shape& dims, bool keepdim) {
  ReducedShape plan(op, shape, dims, keepdim);
  if (plan.count == 0) fail(op, "there is nothing to choose from along an empty dimension of ", shape);
  return plan;
}

template <class Reducer, class T, class D, class Read = CopyFunctor<Arithmetic<T>, T>>
Array fold(const char* op, const Array& a, const ReducedShape& plan, RowOutput::Rule across_rows) {
  return reduce_elements(op, kind_of<typename Reducer::Result, D>, a.shape, plan, {&a}, across_rows,
                         [&](int device, const Shape& part, std::span<Strided> operands) {
                           reduce(Exec<D>{device}, Reducer{}, Read{}, part, plan.dims, operands);
                         });
}

/// The extremes of what `Read` makes of the elements, in the shape `plan.kept`.
template <bool largest, class T, class D, class Read = CopyFunctor<Arithmetic<T>, T>>
Array fold_extremes(const char* op, const Array& a, const ReducedShape& plan) {
  using Reducer = ExtremeReducer<Arithmetic<T>, T, largest>;
  const Array kept = fold<Reducer, T, D, Read>(op, a, plan, RowOutput::Rule::per_shard);
  return kept.shape == plan.kept ? kept : fold<Reducer, T, D, Read>(op, kept, plan, RowOutput::Rule::per_shard);
}

SG_DETAIL_COMPILED_COLD void extreme_vjp(Vjp& pass) {
  const Shape& kept = pass.saved(1).shape;
  const Lazy winners = pass.evaluate(ties(Lazy(AnyTensor(pass.saved(0))), AnyTensor(pass.saved(1))));
  pass.send(0, winners * (Lazy(views::reshape(pass.grad(), kept)) / pass.sum_to(winners, kept)));
}

/// Saves its input, and its result with the reduced dimensions kept.
template <class T, class D>
struct Extreme : Op {
  Shape dims;

  void describe(Attributes& out) const { out.add("dims", dims); }
  void vjp(Vjp& pass) const { extreme_vjp(pass); }

  void backward(Backward& pass) const {
    using W = Wide<T>;
    const auto wide = [](const Array& array) { return cast<W>(wrap<T, D>(array)); };
    const Tensor<W, D> winners = expression<fn::ties_fn>(wide(pass.saved(0)), wide(pass.saved(1)));
    const Tensor<W, D> share = wide(reshaped(name, pass.grad(), pass.saved(1).shape)) / sum(winners, dims, true);
    pass.send(0, array_of(cast<T>(winners * share)));
  }
};

template <bool largest, class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> extreme(const char* op, const Tensor<T, D>& x, const Shape& dims, bool keepdim) {
  const Array& a = array_of(x);
  const ReducedShape plan = plan_extreme(op, a.shape, dims, keepdim);
  const Array kept = fold_extremes<largest, T, D>(op, a, plan);
  const Array result = reshaped(op, kept, plan.result);
  return Tensor<T, D>(record<T>(Extreme<T, D>{{op}, dims}, result, {x}, {a, kept}));
}

template <bool largest, class T, class D>
SG_DETAIL_OUTLINE Tensor<std::int64_t, D> extreme_position(const char* op, const Tensor<T, D>& x, const Shape& dims,
                                                           bool keepdim) {
  const ReducedShape plan = plan_extreme(op, x.shape(), dims, keepdim);
  const Array kept =
      fold<PositionReducer<Arithmetic<T>, largest>, T, D>(op, array_of(x), plan, RowOutput::Rule::by_rows);
  return Tensor<std::int64_t, D>(observed(Extreme<T, D>{{op}, dims}, reshaped(op, kept, plan.result), {x}));
}

}  // namespace detail

/// Over one dimension, several or, by default, all. Ties share the gradient.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
detail::TensorOf<X> amax(const X& x, const Shape& dims = {}, K options = {}) {
  return detail::extreme<true>("amax", detail::evaluated(x), dims, detail::keeps(options));
}

template <TensorLike X, detail::KeepDim K = ReduceOptions>
detail::TensorOf<X> amin(const X& x, const Shape& dims = {}, K options = {}) {
  return detail::extreme<false>("amin", detail::evaluated(x), dims, detail::keeps(options));
}

/// Over all elements.
template <TensorLike X>
detail::TensorOf<X> max(const X& x) {
  return detail::extreme<true>("max", detail::evaluated(x), {}, false);
}

template <TensorLike X>
detail::TensorOf<X> min(const X& x) {
  return detail::extreme<false>("min", detail::evaluated(x), {}, false);
}

// The compiler shows these lines, so their comments are the messages.
// clang-format off
template <class A, class B> requires detail::Arguments<A, B>
void max(const A&, const B&) = delete;  // samegrad: write amax(x, dim) to reduce, or maximum(x, y) to compare
template <class A, class B> requires detail::Arguments<A, B>
void min(const A&, const B&) = delete;  // samegrad: write amin(x, dim) to reduce, or minimum(x, y) to compare
// clang-format on

/// The first position of the largest element, counted row-major.
template <TensorLike X>
auto argmax(const X& x) {
  return detail::extreme_position<true>("argmax", detail::evaluated(x), {}, false);
}

/// The same along one dimension.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
auto argmax(const X& x, std::int64_t dim, K options = {}) {
  return detail::extreme_position<true>("argmax", detail::evaluated(x), {dim}, detail::keeps(options));
}

template <TensorLike X>
auto argmin(const X& x) {
  return detail::extreme_position<false>("argmin", detail::evaluated(x), {}, false);
}

template <TensorLike X, detail::KeepDim K = ReduceOptions>
auto argmin(const X& x, std::int64_t dim, K options = {}) {
  return detail::extreme_position<false>("argmin", detail::evaluated(x), {dim}, detail::keeps(options));
}

}  // namespace samegrad
