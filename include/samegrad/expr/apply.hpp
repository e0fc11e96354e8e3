// The type rules of elementwise functions, and the macros that make a function's definition one entry.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>
#include <utility>

#include "samegrad/expr/expr.hpp"

namespace samegrad::detail {

/// Tensors, expressions and numbers, of which at least one is not a number.
template <class... X>
concept Arguments = (TensorLike<X> || ...) && ((TensorLike<X> || Number<std::remove_cvref_t<X>>)&&...);

template <class First, class... Rest>
struct FirstTensor : FirstTensor<Rest...> {};
template <TensorLike First, class... Rest>
struct FirstTensor<First, Rest...> {
  using type = TensorOf<First>;
};

template <class Lead, class X>
constexpr bool goes_with() {
  if constexpr (TensorLike<X>) {
    return require_same_type<Lead, TensorOf<X>>();
  } else {
    constexpr bool fits = Floating<ElementOf<Lead>> || std::integral<std::remove_cvref_t<X>>;
    static_assert(fits, "samegrad: an integer tensor cannot take a floating-point number; use sg::cast<float>(x)");
    return fits;
  }
}

/// The dtypes that a function takes, and what it gives.
enum class Takes { floats, numbers, floats_to_bool, any_to_bool, bools };

template <Takes takes, class T>
constexpr bool accepts() {
  constexpr bool floats = Floating<T> || (takes != Takes::floats && takes != Takes::floats_to_bool);
  constexpr bool numbers = takes != Takes::numbers || !std::same_as<T, bool>;
  constexpr bool bools = takes != Takes::bools || std::same_as<T, bool>;
  static_assert(floats, "samegrad: this function needs a floating-point tensor; use sg::cast<float>(x)");
  static_assert(numbers, "samegrad: a bool tensor has no arithmetic; use where(mask, a, b) or sg::cast<float>(mask)");
  static_assert(bools, "samegrad: logical operators need bool tensors; compare first, as in x != 0");
  return floats && numbers && bools;
}

/// The type to compute a logical function in: that of the first comparison under it, which then fuses.
template <class... X>
struct LogicType {
  using type = Arithmetic<bool>;
};
template <class First, class... Rest>
struct LogicType<First, Rest...> : LogicType<Rest...> {};
template <Fusable First, class... Rest>
struct LogicType<First, Rest...> {
  using type = typename PartsOf<First>::Compute;
};

template <class F, class... X>
auto expression(X&&... x) {
  using Lead = typename FirstTensor<X...>::type;
  using T = ElementOf<Lead>;
  using Result = std::conditional_t<F::takes == Takes::floats || F::takes == Takes::numbers, T, bool>;
  using C = std::conditional_t<F::takes == Takes::bools, typename LogicType<X...>::type, Arithmetic<T>>;
  if constexpr (accepts<F::takes, T>() && (goes_with<Lead, X>() && ...)) {
    return ExprAccess::apply<F, Result, C, DeviceOf<Lead>>(std::forward<X>(x)...);
  } else {
    return Tensor<Result, DeviceOf<Lead>>();
  }
}

/// Reads off the text of a derivative which values it uses, so that an entry cannot state them wrongly.
constexpr Slope slope_of(std::string_view formula) {
  const auto in_name = [&](std::size_t i) {
    const char c = i < formula.size() ? formula[i] : ' ';
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  Slope slope{0, false, formula == "g"};
  for (std::size_t i = 0; i < formula.size(); ++i) {
    slope.scales = slope.scales || formula[i] == '*' || formula[i] == '/';
    const std::size_t variable = std::string_view("abcy").find(formula[i]);
    if (variable != std::string_view::npos && !in_name(i - 1) && !in_name(i + 1)) slope.reads |= 1U << variable;
  }
  return slope;
}

/// `K(0.5)` in a formula: the number in the type being computed in.
template <class V>
struct Literals {
  SG_HOST_DEVICE SG_DETAIL_INLINE V operator()(double value) const { return splat<V>(value); }
};

}  // namespace samegrad::detail

// Defines the scalar function `detail::fn::Name` of a, b and c. The other formulas give the gradients of a, b and c,
// where y is the function's value and g its gradient. Each is written for a scalar and a vector alike.
#define SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, dc)                                \
  namespace detail::fn {                                                                              \
  struct Name##_fn {                                                                                  \
    static constexpr const char* name = #Name;                                                        \
    static constexpr Takes takes = Takes::accepted;                                                   \
    static constexpr Slope slopes[] = {slope_of(#da), slope_of(#db), slope_of(#dc)};                  \
    template <int k>                                                                                  \
    static constexpr bool scales = slopes[k].scales;                                                  \
    template <class V>                                                                                \
    SG_HOST_DEVICE SG_DETAIL_INLINE static V value(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) { \
      [[maybe_unused]] const Literals<V> K;                                                           \
      return static_cast<V>(formula);                                                                 \
    }                                                                                                 \
    template <int k, class V>                                                                         \
    SG_HOST_DEVICE SG_DETAIL_INLINE static V gradient([[maybe_unused]] V g, [[maybe_unused]] V y,     \
                                                      [[maybe_unused]] V a, [[maybe_unused]] V b,     \
                                                      [[maybe_unused]] V c) {                         \
      [[maybe_unused]] const Literals<V> K;                                                           \
      if constexpr (k == 0) {                                                                         \
        return da;                                                                                    \
      } else if constexpr (k == 1) {                                                                  \
        return db;                                                                                    \
      } else {                                                                                        \
        return dc;                                                                                    \
      }                                                                                               \
    }                                                                                                 \
  };                                                                                                  \
  }

// These also define the public function. Any argument may be a tensor, an expression or a number.

#define SG_DETAIL_UNARY(Name, accepted, formula, da)                      \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, K(0), K(0))      \
  template <TensorLike A>                                                 \
  auto Name(A&& a) {                                                      \
    return detail::expression<detail::fn::Name##_fn>(std::forward<A>(a)); \
  }

#define SG_DETAIL_BINARY_AS(Public, Name)                                                     \
  template <class A, class B>                                                                 \
  requires detail::Arguments<A, B>                                                            \
  auto Public(A&& a, B&& b) {                                                                 \
    return detail::expression<detail::fn::Name##_fn>(std::forward<A>(a), std::forward<B>(b)); \
  }

#define SG_DETAIL_BINARY(Name, accepted, formula, da, db)          \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, K(0)) \
  SG_DETAIL_BINARY_AS(Name, Name)

#define SG_DETAIL_OPERATOR(symbol, Name, accepted, formula, da, db) \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, K(0))  \
  SG_DETAIL_BINARY_AS(operator symbol, Name)

#define SG_DETAIL_TERNARY(Name, accepted, formula, da, db, dc)                                                    \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, dc)                                                  \
  template <class A, class B, class C>                                                                            \
  requires detail::Arguments<A, B, C>                                                                             \
  auto Name(A&& a, B&& b, C&& c) {                                                                                \
    return detail::expression<detail::fn::Name##_fn>(std::forward<A>(a), std::forward<B>(b), std::forward<C>(c)); \
  }
