// The type rules of elementwise functions, and the macros that make a function's definition one entry.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "samegrad/expr/expr.hpp"
#include "samegrad/expr/lazy.hpp"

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

namespace fn {
// What a derivative reads: the arguments a, b and c, and the value y.
inline constexpr unsigned A = 1, B = 2, C = 4, Y = Slope::reads_result;
}  // namespace fn

/// `K(0.5)` in a formula: the number in the type being computed in.
template <class V>
struct Literals {
  SG_DETAIL_ANY_CALLEE
  SG_HOST_DEVICE SG_DETAIL_INLINE V operator()(double value) const { return splat<V>(value); }
};

}  // namespace samegrad::detail

// Defines the scalar function `detail::fn::Name` of a, b and c, which must be listed in `core/formula.hpp`. After its
// formula come the gradients of a, b and c, where y is the function's value and g its gradient. Each is one of
//
//   none                  zero
//   passed                g itself
//   plain(reads, formula)   a formula that gives zero for a g of zero, whatever else it meets
//   scaled(reads, formula)  g times a slope, which might be NaN or infinite
//
// where `reads` is 0 or some of A | B | C | Y. A formula serves scalars and vectors. A gradient serves `Lazy` too, and
// is then the rule for every higher order: so it must be right as a function, and not only in value, and it has
// `pick` for `?:`.
#define SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, dc)                                          \
  namespace detail::fn {                                                                                        \
  struct Name##_fn {                                                                                            \
    static constexpr const char* name = #Name;                                                                  \
    static constexpr Function id = Function::Name;                                                              \
    static constexpr Takes takes = Takes::accepted;                                                             \
    static constexpr Slope slopes[] = {SG_DETAIL_SLOPE_##da, SG_DETAIL_SLOPE_##db, SG_DETAIL_SLOPE_##dc};       \
    template <int k>                                                                                            \
    static constexpr bool scales = slopes[k].scales;                                                            \
    template <class V>                                                                                          \
    SG_HOST_DEVICE SG_DETAIL_INLINE static V value(const V& a, [[maybe_unused]] const V& b,                     \
                                                   [[maybe_unused]] const V& c) {                               \
      [[maybe_unused]] const Literals<V> K;                                                                     \
      return static_cast<V>(formula);                                                                           \
    }                                                                                                           \
    SG_DETAIL_ANY_CALLEE                                                                                        \
    template <int k, class V>                                                                                   \
    SG_HOST_DEVICE SG_DETAIL_INLINE static V gradient([[maybe_unused]] const V& g, [[maybe_unused]] const V& y, \
                                                      [[maybe_unused]] const V& a, [[maybe_unused]] const V& b, \
                                                      [[maybe_unused]] const V& c) {                            \
      [[maybe_unused]] const Literals<V> K;                                                                     \
      if constexpr (k == 0) {                                                                                   \
        return SG_DETAIL_GRADIENT_##da;                                                                         \
      } else if constexpr (k == 1) {                                                                            \
        return SG_DETAIL_GRADIENT_##db;                                                                         \
      } else {                                                                                                  \
        return SG_DETAIL_GRADIENT_##dc;                                                                         \
      }                                                                                                         \
    }                                                                                                           \
  };                                                                                                            \
  }

// NOLINTBEGIN(readability-identifier-naming): the ends of these names are pasted
// clang-format off
#define SG_DETAIL_SLOPE_none {0, false, false}
#define SG_DETAIL_SLOPE_passed {0, false, true}
#define SG_DETAIL_SLOPE_plain(reads, formula) {reads, false, false}
#define SG_DETAIL_SLOPE_scaled(reads, formula) {reads, true, false}
// clang-format on
#define SG_DETAIL_GRADIENT_none K(0)
#define SG_DETAIL_GRADIENT_passed g
#define SG_DETAIL_GRADIENT_plain(reads, formula) formula
#define SG_DETAIL_GRADIENT_scaled(reads, formula) formula
// NOLINTEND(readability-identifier-naming)

// These also define the public function. Any argument may be a tensor, an expression or a number.

#define SG_DETAIL_UNARY(Name, accepted, formula, da)                      \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, none, none)      \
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
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, none) \
  SG_DETAIL_BINARY_AS(Name, Name)

#define SG_DETAIL_OPERATOR(symbol, Name, accepted, formula, da, db) \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, none)  \
  SG_DETAIL_BINARY_AS(operator symbol, Name)

#define SG_DETAIL_TERNARY(Name, accepted, formula, da, db, dc)                                                    \
  SG_DETAIL_SCALAR_FUNCTION(Name, accepted, formula, da, db, dc)                                                  \
  template <class A, class B, class C>                                                                            \
  requires detail::Arguments<A, B, C>                                                                             \
  auto Name(A&& a, B&& b, C&& c) {                                                                                \
    return detail::expression<detail::fn::Name##_fn>(std::forward<A>(a), std::forward<B>(b), std::forward<C>(c)); \
  }
