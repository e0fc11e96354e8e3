// Arithmetic, comparison and logical operators, and `where`. They broadcast, and take numbers on either side.
// `SG_DETAIL_SCALAR_FUNCTION` in `apply.hpp` explains the entries.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "samegrad/expr/apply.hpp"
#include "samegrad/expr/formulas.hpp"

namespace samegrad {

// clang-format off
SG_DETAIL_OPERATOR(+, add, numbers, wrapping(a) + wrapping(b), passed, passed)
SG_DETAIL_OPERATOR(-, sub, numbers, wrapping(a) - wrapping(b), passed, plain(0, -g))
SG_DETAIL_OPERATOR(*, mul, numbers, wrapping(a) * wrapping(b), scaled(B, g * b), scaled(A, g * a))
/// Integers have `floor_divide`.
SG_DETAIL_OPERATOR(/, div, floats, a / b, scaled(B, g / b), scaled(B | Y, -g * (y / b)))
SG_DETAIL_SCALAR_FUNCTION(guarded, floats, guarded(a, b), plain(B, guarded(g, b)), plain(A, guarded(g, a)), none)
SG_DETAIL_UNARY(neg, numbers, -wrapping(a), plain(0, -g))

SG_DETAIL_OPERATOR(==, eq, any_to_bool, a == b ? K(1) : K(0), none, none)
SG_DETAIL_OPERATOR(!=, ne, any_to_bool, a != b ? K(1) : K(0), none, none)
SG_DETAIL_OPERATOR(<, lt, any_to_bool, a < b ? K(1) : K(0), none, none)
SG_DETAIL_OPERATOR(<=, le, any_to_bool, a <= b ? K(1) : K(0), none, none)
SG_DETAIL_OPERATOR(>, gt, any_to_bool, a > b ? K(1) : K(0), none, none)
SG_DETAIL_OPERATOR(>=, ge, any_to_bool, a >= b ? K(1) : K(0), none, none)

SG_DETAIL_BINARY(logical_and, bools, a != 0 && b != 0 ? K(1) : K(0), none, none)
SG_DETAIL_BINARY(logical_or, bools, a != 0 || b != 0 ? K(1) : K(0), none, none)
SG_DETAIL_BINARY(logical_xor, bools, (a != 0) != (b != 0) ? K(1) : K(0), none, none)
SG_DETAIL_UNARY(logical_not, bools, a == 0 ? K(1) : K(0), none)
SG_DETAIL_BINARY_AS(operator&&, logical_and)
SG_DETAIL_BINARY_AS(operator&, logical_and)
SG_DETAIL_BINARY_AS(operator||, logical_or)
SG_DETAIL_BINARY_AS(operator|, logical_or)
SG_DETAIL_BINARY_AS(operator^, logical_xor)

SG_DETAIL_SCALAR_FUNCTION(where, numbers, a != 0 ? b : c, none, plain(A, pick(a != 0, g, K(0))),
                          plain(A, pick(a != 0, K(0), g)))
// clang-format on

namespace detail {
template <class F>
requires(F::takes == Takes::any_to_bool) inline constexpr bool takes_bounds<F> = true;
}  // namespace detail

template <TensorLike A>
auto operator-(A&& a) {
  return neg(std::forward<A>(a));
}
template <TensorLike A>
auto operator!(A&& a) {
  return logical_not(std::forward<A>(a));
}
template <TensorLike A>
auto operator~(A&& a) {
  return logical_not(std::forward<A>(a));
}

namespace detail {

/// The type of a choice between two branches on a device of kind `D`.
template <class D, class A, class B>
auto branch_type() {
  if constexpr (TensorLike<A> || TensorLike<B>) {
    return typename FirstTensor<A, B>::type();
  } else {
    using T = std::common_type_t<A, B>;
    return Tensor<std::conditional_t<Integer<T>, std::int64_t, T>, D>();
  }
}

}  // namespace detail

/// `a` where `condition` holds and `b` elsewhere. The branch not taken gets no gradient, even if it is NaN. Two numbers
/// give their common C++ type, or int64 for integers.
template <TensorLike Condition, class A, class B>
requires detail::Arguments<Condition, A, B>
auto where(Condition&& condition, A&& a, B&& b) {
  using Result = decltype(detail::branch_type<detail::DeviceOf<Condition>, A, B>());
  using T = detail::ElementOf<Result>;
  constexpr bool is_mask = std::same_as<detail::ElementOf<Condition>, bool>;
  static_assert(is_mask, "samegrad: the condition of where must be a bool tensor; compare first, as in x != 0");
  if constexpr (is_mask && detail::require_same_device<detail::TensorOf<Condition>, Result>() &&
                detail::goes_with<Result, A>() && detail::goes_with<Result, B>()) {
    // A 16-bit expression computes in float, but these numbers are its result.
    if constexpr (!TensorLike<A>) detail::to_element<T>("where", a);
    if constexpr (!TensorLike<B>) detail::to_element<T>("where", b);
    return detail::ExprAccess::apply<detail::fn::where_fn, T, detail::Arithmetic<T>, detail::DeviceOf<Result>>(
        std::forward<Condition>(condition), std::forward<A>(a), std::forward<B>(b));
  } else {
    return Result();
  }
}

}  // namespace samegrad
