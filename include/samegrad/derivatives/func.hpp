// Derivatives of a function of one tensor, as in `torch.func`. They compose, and write no `.grad()`.
//
// A result can be differentiated if `x`, or something else that the function uses, requires a gradient, and it is not
// made under `NoGrad`. Where the function does not depend on `x`, its derivatives are zeros.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/derivatives/grad.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad {
namespace detail {

/// Whether `y` depends on a leaf that requires a gradient, other than `except`.
inline bool has_other_leaves(const AnyTensor& y, const Node* except) {
  if (!variable_of(y).requires_grad()) return false;
  const Schedule nodes(*variable_of(y).node);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes.node(i).is_leaf && nodes.node(i).active && &nodes.node(i) != except) return true;
  }
  return false;
}

/// A function's value at a point, with the graph between the two.
template <class X, class Y>
class Linearization {
 public:
  template <class F>
  Linearization(const char* op, const F& function, const X& point) : op_(op) {
    static_assert(holds<(Floating<ElementOf<X>> && Floating<ElementOf<Y>>)>,
                  "samegrad: only floating-point tensors can have gradients");
    const bool records = grad_mode();
    // A node of its own, so that another use of the same tensor inside the function counts as a constant.
    x_ = tracks(point) ? X(record(PassesGradient<Rearrangement>{{{op}}}, array_of(point), {point}))
                       : point.detach().requires_grad_();
    const EnableGrad recording;
    y_ = function(std::as_const(x_));
    differentiable_ = records && has_other_leaves(y_, variable_of(x_).node.get());
  }

  Y value() const { return differentiable_ ? y_ : y_.detach(); }

  X vjp(const Y& cotangent) const {
    check_shape_of("cotangent", cotangent.shape(), "result", y_.shape());
    return pull(y_, x_, cotangent, grad_mode() && (differentiable_ || cotangent.requires_grad()));
  }

  /// The vector-Jacobian product is linear in its vector, and its own is the Jacobian-vector product.
  Y jvp(const X& tangent) const {
    check_shape_of("tangent", tangent.shape(), "input", x_.shape());
    const Y any = zeros_like(y_).requires_grad_();
    return pull(pull(y_, x_, any, true), any, tangent, differentiable_ || tracks(tangent));
  }

  X jacobian() const {
    Shape shape = y_.shape();
    for (const Index extent : x_.shape()) shape.push_back(extent);
    if (shape.numel() == 0) return zeros<ElementOf<X>>(shape, x_.device());
    std::vector<X> rows;
    for (Index i = 0; i < y_.numel(); ++i) {
      const Y unit = zeros<ElementOf<Y>>(y_.numel(), y_.device());
      unit[i].fill_(1);
      rows.push_back(vjp(unit.reshape(y_.shape())));
    }
    return stack(rows).reshape(shape);
  }

 private:
  template <class Out, class In>
  static In pull(const Out& output, const In& input, const Out& seed, bool create_graph) {
    if (!output.requires_grad()) return zeros_like(input);
    const In gradient = autograd::grad(
        output, input,
        {.grad_outputs = seed, .retain_graph = true, .create_graph = create_graph, .allow_unused = true})[0];
    return gradient.defined() ? gradient : zeros_like(input);
  }

  void check_shape_of(const char* vector, const Shape& given, const char* other, const Shape& wanted) const {
    if (given != wanted) fail(op_, "the ", vector, " has the shape ", given, " and the ", other, " ", wanted);
  }

  const char* op_;
  X x_;
  Y y_;
  bool differentiable_ = false;
};

template <class F, class X>
using ResultOf = TensorOf<std::invoke_result_t<const F&, const TensorOf<X>&>>;

template <class F, class X>
Linearization<TensorOf<X>, ResultOf<F, X>> linearized(const char* op, const F& function, const X& x) {
  return {op, function, evaluated(x)};
}

}  // namespace detail

namespace func {

/// `function(x)`, and its derivative along `tangent`, which has the shape of `x`.
template <class F, TensorLike X>
std::pair<detail::ResultOf<F, X>, detail::ResultOf<F, X>> jvp(const F& function, const X& x,
                                                              const detail::TensorOf<X>& tangent) {
  const auto at = detail::linearized("jvp", function, x);
  return {at.value(), at.jvp(tangent)};
}

/// `function(x)`, and the gradient of `sum(function(x) * cotangent)`.
template <class F, TensorLike X>
std::pair<detail::ResultOf<F, X>, detail::TensorOf<X>> vjp(const F& function, const X& x,
                                                           const detail::ResultOf<F, X>& cotangent) {
  const auto at = detail::linearized("vjp", function, x);
  return {at.value(), at.vjp(cotangent)};
}

/// `function(x)`, and a function from a cotangent to that gradient, which may be called many times.
template <class F, TensorLike X>
auto vjp(const F& function, const X& x) {
  const auto at = detail::linearized("vjp", function, x);
  return std::pair{at.value(), [at](const detail::ResultOf<F, X>& cotangent) { return at.vjp(cotangent); }};
}

/// Every derivative, in the shape of `function(x)` followed by that of `x`. It takes one pass for each result.
template <class F, TensorLike X>
detail::TensorOf<X> jacobian(const F& function, const X& x) {
  return detail::linearized("jacobian", function, x).jacobian();
}

/// The Jacobian of the Jacobian. For a 0-d result, its shape is that of `x` twice.
template <class F, TensorLike X>
detail::TensorOf<X> hessian(const F& function, const X& x) {
  const auto slopes = [&](const detail::TensorOf<X>& at) {
    return detail::linearized("hessian", function, at).jacobian();
  };
  return detail::linearized("hessian", slopes, x).jacobian();
}

/// `function(x)`, which has one element, and its Hessian times `vector`, which has the shape of `x`.
template <class F, TensorLike X>
std::pair<detail::ResultOf<F, X>, detail::TensorOf<X>> hvp(const F& function, const X& x,
                                                           const detail::TensorOf<X>& vector) {
  detail::ResultOf<F, X> value;
  const auto slopes = [&](const detail::TensorOf<X>& at) {
    const auto inner = detail::linearized("hvp", function, at);
    value = inner.value();
    if (value.numel() != 1)
      detail::fail("hvp", "the function must give one element, and gave the shape ", value.shape());
    return inner.vjp(ones_like(value));
  };
  const detail::TensorOf<X> product = detail::linearized("hvp", slopes, x).vjp(vector);
  return {product.requires_grad() ? value : value.detach(), product};
}

}  // namespace func
}  // namespace samegrad
