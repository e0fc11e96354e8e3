// The folds that `reduce` can do. `lift` turns an element and its row-major position among the reduced dimensions into
// an `Accumulator`; `combine` is associative and commutative but for rounding; `finish` gives the `Result`.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "samegrad/core/math.hpp"

namespace samegrad::detail {

/// Floats add in double, so a sum of any length is right to its last bit or so. Integers wrap.
template <class C, class Out>
struct SumReducer {
  using Accumulator = std::conditional_t<Floating<C>, double, std::uint64_t>;
  using Result = Out;
  static constexpr bool uses_position = false;

  double divisor = 1;

  SG_HOST_DEVICE static Accumulator identity() { return 0; }
  SG_HOST_DEVICE static Accumulator lift(C x, Index /*position*/) { return static_cast<Accumulator>(x); }
  SG_HOST_DEVICE static Accumulator combine(Accumulator a, Accumulator b) { return a + b; }
  SG_HOST_DEVICE Result finish(Accumulator sum) const {
    if constexpr (Floating<C>) sum /= divisor;
    return static_cast<Result>(sum);
  }
};

/// The largest element or the smallest. NaN beats everything.
template <class C, class Out, bool largest>
struct ExtremeReducer {
  using Accumulator = C;
  using Result = Out;
  static constexpr bool uses_position = false;

  using Limits = std::numeric_limits<C>;
  static constexpr C highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr C lowest = Limits::has_infinity ? static_cast<C>(-highest) : Limits::lowest();

  SG_HOST_DEVICE static C identity() { return largest ? C{lowest} : C{highest}; }
  SG_HOST_DEVICE static C lift(C x, Index /*position*/) { return x; }
  SG_HOST_DEVICE static bool beats(C a, C b) { return (largest ? a > b : a < b) || (a != a && b == b); }
  SG_HOST_DEVICE static C combine(C a, C b) {
    const C ordered = (largest ? b > a : b < a) ? b : a;
    return b != b ? b : ordered;
  }
  SG_HOST_DEVICE Result finish(C x) const { return convert<Result>(x); }
};

/// The first position of that element.
template <class C, bool largest>
struct PositionReducer {
  struct Accumulator {
    C value;
    Index position;
  };
  using Result = std::int64_t;
  using Extreme = ExtremeReducer<C, C, largest>;
  static constexpr bool uses_position = true;

  SG_HOST_DEVICE static Accumulator identity() { return {Extreme::identity(), INT64_MAX}; }
  SG_HOST_DEVICE static Accumulator lift(C x, Index position) { return {x, position}; }
  SG_HOST_DEVICE static Accumulator combine(Accumulator a, Accumulator b) {
    return Extreme::beats(b.value, a.value) || (b.position < a.position && !Extreme::beats(a.value, b.value)) ? b : a;
  }
  SG_HOST_DEVICE Result finish(Accumulator best) const { return best.position; }
};

}  // namespace samegrad::detail
