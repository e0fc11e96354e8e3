// Lets users add scalar functions, which fuse as the library's own do.
#pragma once

#include <utility>

#include "samegrad/expr/apply.hpp"

SG_DETAIL_BEGIN_CALLING_USER

namespace samegrad {
namespace detail {

template <class F, int arity>
struct UserFunction {
  static constexpr const char* name = "elementwise";
  static constexpr Takes takes = Takes::floats;
  static constexpr Slope slope{(1U << arity) - 1, true, false};
  static constexpr Slope slopes[] = {slope, slope, slope};
  template <int k>
  static constexpr bool scales = true;

  /// The value if k is -1, and otherwise the derivative by argument k. The user's code sees only scalars.
  template <int k, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static V call(V a, V b, V c) {
    if constexpr (!Number<V>) {
      for (unsigned i = 0; i < sizeof(V) / sizeof(Lane<V>); ++i) a[i] = call<k, Lane<V>>(a[i], b[i], c[i]);
      return a;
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
  SG_HOST_DEVICE SG_DETAIL_INLINE static V value(V a, V b, V c) {
    return call<-1>(a, b, c);
  }
  template <int k, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE static V gradient(V g, V /*y*/, V a, V b, V c) {
    return g * call<k>(a, b, c);
  }
};

}  // namespace detail

/// Your own function of one to three floating-point tensors or numbers. `F` has the static `SG_HOST_DEVICE` members
/// `value(x)` and `derivative(x)`; or `value(a, b, ...)` and `derivative(int argument, a, b, ...)`. They are called
/// with floats, or with doubles for double tensors.
template <class F, class... X>
requires detail::Arguments<X...>
auto elementwise(X&&... x) {
  static_assert(sizeof...(X) <= 3, "samegrad: an elementwise function takes at most three arguments");
  return detail::expression<detail::UserFunction<F, sizeof...(X)>>(std::forward<X>(x)...);
}

}  // namespace samegrad

SG_DETAIL_END_CALLING_USER
