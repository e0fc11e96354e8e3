// Asks whether any or all elements are true, and whether two tensors are equal or close.
#pragma once

#include <concepts>
#include <utility>

#include "samegrad/expr/functions.hpp"
#include "samegrad/ops/reduce_sum.hpp"

namespace samegrad {

/// Whether any element is not 0: over one dimension, several or, by default, all. The result is a tensor of bool.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
Tensor<bool, detail::DeviceOf<X>> any(const X& x, const Shape& dims = {}, K options = {}) {
  return sum(x != 0, dims, options) != 0;
}

/// Likewise, whether no element is 0.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
Tensor<bool, detail::DeviceOf<X>> all(const X& x, const Shape& dims = {}, K options = {}) {
  return sum(x == 0, dims, options) == 0;
}

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// Where |a - b| <= atol + rtol |b|, after broadcasting. An infinity is close only to itself.
template <TensorLike A, TensorLike B>
Tensor<bool, detail::DeviceOf<A>> isclose(const A& a, const B& b, CloseOptions options = {}) {
  if constexpr (detail::require_same_type<A, B>()) {
    if (!(options.rtol >= 0 && options.atol >= 0)) {
      detail::fail("isclose", "rtol and atol cannot be negative, got ", options.rtol, " and ", options.atol);
    }
    const auto x = cast<double>(a);
    const auto y = cast<double>(b);
    const Tensor<bool, detail::DeviceOf<A>> close =
        x == y || (isfinite(x - y) && abs(x - y) <= options.atol + options.rtol * abs(y));
    if (options.equal_nan) return close || (isnan(x) && isnan(y));
    return close;
  } else {
    return {};
  }
}

/// Whether all elements are `isclose`.
template <TensorLike A, TensorLike B>
bool allclose(const A& a, const B& b, CloseOptions options = {}) {
  return all(isclose(a, b, options)).item();
}

/// Whether the shapes and all elements are equal.
template <TensorLike A, TensorLike B>
bool equal(const A& a, const B& b) {
  return a.shape() == b.shape() && sum(a != b).item() == 0;
}

}  // namespace samegrad
