// The table of mathematical functions, each with its derivatives. At edge points these are PyTorch's.
// `SG_DETAIL_SCALAR_FUNCTION` in `apply.hpp` explains the entries.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "samegrad/expr/apply.hpp"
#include "samegrad/expr/formulas.hpp"

namespace samegrad {

// clang-format off
SG_DETAIL_UNARY(abs, numbers, magnitude(a), a > 0 ? g : a < 0 ? -g : K(0))
SG_DETAIL_UNARY(sign, numbers, a > 0 ? K(1) : a < K(0) ? -K(1) : K(0), K(0))
SG_DETAIL_UNARY(square, numbers, wrapping(a) * wrapping(a), 2 * g * a)
SG_DETAIL_UNARY(reciprocal, floats, 1 / a, -g * y * y)
SG_DETAIL_UNARY(sqrt, floats, math::sqrt(a), g / (2 * y))
SG_DETAIL_UNARY(rsqrt, floats, 1 / math::sqrt(a), K(-0.5) * g * y * y * y)
SG_DETAIL_UNARY(exp, floats, math::exp(a), g * y)
SG_DETAIL_UNARY(expm1, floats, math::expm1(a), g * (y + 1))
SG_DETAIL_UNARY(log, floats, math::log(a), g / a)
SG_DETAIL_UNARY(log2, floats, math::log2(a), g / (a * K(0.69314718055994530942)))
SG_DETAIL_UNARY(log10, floats, math::log10(a), g / (a * K(2.30258509299404568402)))
SG_DETAIL_UNARY(log1p, floats, math::log1p(a), g / (1 + a))
SG_DETAIL_UNARY(sin, floats, math::sin(a), g * math::cos(a))
SG_DETAIL_UNARY(cos, floats, math::cos(a), -g * math::sin(a))
SG_DETAIL_UNARY(tan, floats, math::tan(a), g * (1 + y * y))
SG_DETAIL_UNARY(asin, floats, math::asin(a), g / math::sqrt(1 - a * a))
SG_DETAIL_UNARY(acos, floats, math::acos(a), -g / math::sqrt(1 - a * a))
SG_DETAIL_UNARY(atan, floats, math::atan(a), g / (1 + a * a))
SG_DETAIL_UNARY(sinh, floats, math::sinh(a), g * math::cosh(a))
SG_DETAIL_UNARY(cosh, floats, math::cosh(a), g * math::sinh(a))
SG_DETAIL_UNARY(tanh, floats, math::tanh(a), g * (1 - y * y))
SG_DETAIL_UNARY(erf, floats, math::erf(a), g * K(1.12837916709551257390) * math::exp(-a * a))
SG_DETAIL_UNARY(floor, floats, math::floor(a), K(0))
SG_DETAIL_UNARY(ceil, floats, math::ceil(a), K(0))
SG_DETAIL_UNARY(trunc, floats, math::trunc(a), K(0))
/// Halves go to the even neighbour.
SG_DETAIL_UNARY(round, floats, math::rint(a), K(0))

SG_DETAIL_UNARY(isnan, floats_to_bool, a != a ? K(1) : K(0), K(0))
SG_DETAIL_UNARY(isinf, floats_to_bool, math::fabs(a) == K(__builtin_huge_val()) ? K(1) : K(0), K(0))
SG_DETAIL_UNARY(isfinite, floats_to_bool, math::fabs(a) < K(__builtin_huge_val()) ? K(1) : K(0), K(0))

/// NaN wins, and a tie shares the gradient.
SG_DETAIL_BINARY(maximum, numbers, larger(a, b), a == b ? g / 2 : a < b ? K(0) : g, a == b ? g / 2 : a > b ? K(0) : g)
SG_DETAIL_BINARY(minimum, numbers, smaller(a, b), a == b ? g / 2 : a > b ? K(0) : g, a == b ? g / 2 : a < b ? K(0) : g)
SG_DETAIL_BINARY(clamp_min, numbers, larger(a, b), a >= b ? g : K(0), a < b ? g : K(0))
SG_DETAIL_BINARY(clamp_max, numbers, smaller(a, b), a <= b ? g : K(0), a > b ? g : K(0))
/// `a`, kept from `b` to `c`. On a bound `a` gets the gradient, as in PyTorch up to 2.13.
SG_DETAIL_TERNARY(clamp, numbers, smaller(larger(a, b), c),
                  a >= b && a <= c ? g : K(0), a < b && b < c ? g : K(0), a > c || c < b ? g : K(0))
SG_DETAIL_BINARY(atan2, floats, math::atan2(a, b), g * over_squared_length(b, a), -g * over_squared_length(a, b))
SG_DETAIL_BINARY(logaddexp, floats, larger(a, b) + log1p_exp(a == b ? K(0) : -math::fabs(a - b)),
                 a == b ? g / 2 : g * logistic(a - b), a == b ? g / 2 : g * logistic(b - a))
/// From `a` to `b`, by the weight `c`.
SG_DETAIL_TERNARY(lerp, floats, math::fabs(c) < K(0.5) ? a + c * (b - a) : b - (b - a) * (1 - c),
                  g * (1 - c), g * c, g * (b - a))

SG_DETAIL_SCALAR_FUNCTION(pow, floats, math::pow(a, b), b == 0 ? K(0) : g * b * math::pow(a, b - 1),
                          a == 0 && b >= 0 ? K(0) : g * y * math::log(a), K(0))
SG_DETAIL_SCALAR_FUNCTION(power, floats, uniform_power(a, b), b == 0 ? K(0) : g * b * uniform_power(a, b - 1), K(0), K(0))
SG_DETAIL_SCALAR_FUNCTION(remainder, numbers, floored_remainder(a, b), g, -g * floored_quotient(a, b), K(0))
SG_DETAIL_SCALAR_FUNCTION(floor_divide, numbers, floored_quotient(a, b), K(0), K(0), K(0))
// clang-format on

template <class A, class B>
requires detail::Arguments<A, B>
auto pow(A&& base, B&& exponent) {
  using F = std::conditional_t<TensorLike<B>, detail::fn::pow_fn, detail::fn::power_fn>;
  return detail::expression<F>(std::forward<A>(base), std::forward<B>(exponent));
}

namespace detail {

template <>
inline constexpr bool takes_bounds<fn::clamp_fn> = true;
template <>
inline constexpr bool takes_bounds<fn::clamp_min_fn> = true;
template <>
inline constexpr bool takes_bounds<fn::clamp_max_fn> = true;
template <>
inline constexpr bool takes_bounds<fn::maximum_fn> = true;
template <>
inline constexpr bool takes_bounds<fn::minimum_fn> = true;

template <class F, class A, class B>
auto divide_with_floor(A&& a, B&& b) {
  if constexpr (!Floating<ElementOf<typename FirstTensor<A, B>::type>>) {
    static_assert(!TensorLike<B>, "samegrad: an integer tensor can be divided only by a number");
    if constexpr (!TensorLike<B>) {
      if (b == 0) fail(F::name, "integers cannot be divided by 0");
    }
  }
  return expression<F>(std::forward<A>(a), std::forward<B>(b));
}

}  // namespace detail

/// Python's `a % b`, which has the sign of `b`. For integers `b` is a number, and 0 throws.
template <class A, class B>
requires detail::Arguments<A, B>
auto remainder(A&& a, B&& b) {
  return detail::divide_with_floor<detail::fn::remainder_fn>(std::forward<A>(a), std::forward<B>(b));
}

template <class A, class B>
requires detail::Arguments<A, B>
auto operator%(A&& a, B&& b) { return samegrad::remainder(std::forward<A>(a), std::forward<B>(b)); }

/// Python's `a // b`, likewise.
template <class A, class B>
requires detail::Arguments<A, B>
auto floor_divide(A&& a, B&& b) {
  return detail::divide_with_floor<detail::fn::floor_divide_fn>(std::forward<A>(a), std::forward<B>(b));
}

}  // namespace samegrad
