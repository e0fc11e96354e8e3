// Lets users add scalar functions, which fuse as the library's own do.
#pragma once

#include <utility>

#include "samegrad/core/type_name.hpp"
#include "samegrad/expr/apply.hpp"

SG_DETAIL_BEGIN_CALLING_USER

namespace samegrad {
namespace detail {

/// A `UserFunction` by itself: its value if `k` is -1, and otherwise its derivative by that argument.
template <class U, class W>
struct UserCall {
  using Compute = W;
  using Inputs = Types<W, W, W>;
  using Outputs = Types<W>;
  static constexpr bool simd = false;

  int k;

  SG_HOST_DEVICE void operator()(const W* in, W* out) const {
    out[0] = k < 0    ? U::template call<-1>(in[0], in[1], in[2])
             : k == 0 ? U::template call<0>(in[0], in[1], in[2])
             : k == 1 ? U::template call<1>(in[0], in[1], in[2])
                      : U::template call<2>(in[0], in[1], in[2]);
  }

  template <class D>
  static void run(int k, int device, const Shape& shape, std::span<Strided> operands) {
    map(Exec<D>{device}, UserCall{k}, shape, operands);
  }
};

template <class F, int arity>
struct UserFunction;

/// A class, so that a chain of derivatives may come back to its start.
template <class F, int arity, class W, class D>
struct UserKernelOf {
  static const UserKernel value;

  static constexpr const UserKernel* derivative() {
    if constexpr (arity == 1 && requires { typename F::Derivative; }) {
      return &UserKernelOf<typename F::Derivative, 1, W, D>::value;
    } else {
      return nullptr;
    }
  }
};

template <class F, int arity, class W, class D>
const UserKernel UserKernelOf<F, arity, W, D>::value{&UserCall<UserFunction<F, arity>, W>::template run<D>,
                                                     &signature_naming<F>, derivative()};

template <class F, int arity>
struct UserFunction {
  static constexpr const char* name = "elementwise";
  static constexpr Function id = Function::user;
  template <class W, class D>
  using Kernel = UserKernelOf<F, arity, W, D>;
  static constexpr Takes takes = Takes::floats;
  static constexpr Slope slope{(1U << arity) - 1, true, false};
  static constexpr Slope slopes[] = {slope, slope, slope};
  template <int k>
  static constexpr bool scales = true;

  /// The value if k is -1, and otherwise the derivative by argument k. The user's code sees only scalars.
  template <int k, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static V call(const V& a, const V& b, const V& c) {
    if constexpr (!Number<V>) {
      V y;
      for (unsigned i = 0; i < sizeof(V) / sizeof(Lane<V>); ++i) y[i] = call<k, Lane<V>>(a[i], b[i], c[i]);
      return y;
    } else if constexpr (arity == 1) {
      return call_user<k>(a);
    } else if constexpr (arity == 2) {
      return call_user<k>(a, b);
    } else {
      return call_user<k>(a, b, c);
    }
  }

  template <int k, class T, class... Rest>
  SG_HOST_DEVICE SG_DETAIL_INLINE static T call_user(T a, Rest... rest) {
    if constexpr (k < 0) {
      return static_cast<T>(F::value(a, rest...));
    } else if constexpr (arity == 1) {
      return static_cast<T>(F::derivative(a));
    } else {
      return static_cast<T>(F::derivative(k, a, rest...));
    }
  }

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static V value(const V& a, const V& b, const V& c) {
    return call<-1>(a, b, c);
  }
  template <int k, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static V gradient(const V& g, const V& /*y*/, const V& a, const V& b, const V& c) {
    return g * call<k>(a, b, c);
  }
};

}  // namespace detail

/// Your own function of one to three floating-point tensors or numbers. `F` has the static `SG_HOST_DEVICE` members
/// `value(x)` and `derivative(x)`; or `value(a, b, ...)` and `derivative(int argument, a, b, ...)`. They are called
/// with floats, or with doubles for double tensors. For higher derivatives, a function of one argument names the
/// struct of its derivative as `using Derivative`.
template <class F, class... X>
requires detail::Arguments<X...>
auto elementwise(X&&... x) {
  static_assert(sizeof...(X) <= 3, "samegrad: an elementwise function takes at most three arguments");
  return detail::expression<detail::UserFunction<F, sizeof...(X)>>(std::forward<X>(x)...);
}

}  // namespace samegrad

SG_DETAIL_END_CALLING_USER
