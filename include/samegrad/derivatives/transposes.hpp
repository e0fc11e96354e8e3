// The derivatives of linear and bilinear operations, which are operations of the same kinds on the same kernels.
#pragma once

#include "samegrad/tensor/views.hpp"

namespace samegrad::detail {

struct Transposed : Op {
  Ref<LinearNode> origin;

  Array apply(const Array& x, const Form& result, const Array& saved) const {
    return origin->transpose(x, result, saved);
  }
  Array transpose(const Array& g, const Form& input, const Array& saved) const {
    return origin->apply(g, input, saved);
  }
};

/// The gradient of one factor of `origin`, as a product of the output's gradient and the other factor.
struct FactorGradient : Op {
  Ref<BilinearNode> origin;
  bool of_first;

  void describe(Attributes& out) const { out.add("factor", {of_first ? 0 : 1}); }
  Array product(const Array& g, const Array& other, const Form& result) const {
    return of_first ? origin->by_first(g, other, result) : origin->by_second(g, other, result);
  }
  Array by_first(const Array& h, const Array& other, const Form& g) const {
    return of_first ? origin->product(h, other, g) : origin->product(other, h, g);
  }
  Array by_second(const Array& h, const Array& g, const Form& other) const {
    return of_first ? origin->by_second(g, h, other) : origin->by_first(g, h, other);
  }
};

/// Undoes broadcasting.
struct SumTo : Op {
  void backward(Backward& pass) const { pass.send(0, expanded(name, pass.grad(), pass.form(0).shape)); }
  void vjp(Vjp& pass) const { pass.send(0, views::expand(pass.grad(), pass.form(0).shape)); }
};

}  // namespace samegrad::detail
