// The passes over gradients that clipping and loss scaling need (see `core/multi_tensor.hpp`).
#pragma once

#include <cstdint>

#include "samegrad/backend/portable/math.hpp"
#include "samegrad/core/multi_tensor.hpp"
#include "samegrad/tensor/tensor.hpp"

namespace samegrad::detail {

template <class W>
inline constexpr W unbounded = static_cast<W>(__builtin_huge_val());

/// A gradient scaler's state.
struct ScaleState {
  double scale;
  std::int64_t growth_tracker;
  bool overflowed;  // since the last update
};

/// What measuring a set of gradients decided.
struct StepControl {
  double factor;  // for every gradient
  bool skip;
};

/// A factor that may be too small for `W`, as when gradients near its largest value are clipped.
template <class W>
struct Factor {
  W coarse;
  W fine;

  SG_HOST_DEVICE explicit Factor(double factor)
      : coarse(W(factor < 0x1p-64 ? 0x1p-64 : 1)), fine(W(factor < 0x1p-64 ? factor * 0x1p64 : factor)) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V times(const V& x) const {
    return x * coarse * fine;
  }
};

/// Zero for a subnormal, which state that decays would otherwise become. Arithmetic on one can cost a hundred cycles,
/// and processors do not agree on the edge of their own mode for this.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V flushed(const V& x) {
  constexpr auto least = static_cast<Lane<V>>(sizeof(Lane<V>) == 4 ? 0x1p-126 : 0x1p-1022);
  return math::fabs(x) < least ? V{} : x;
}

/// Keeps NaN.
template <class V, class W>
SG_HOST_DEVICE SG_DETAIL_INLINE V limited(const V& x, W limit) {
  return x > limit ? splat<V>(limit) : (x < -limit ? splat<V>(-limit) : x);
}

/// Totals |x|^p, and the same of a shrunken x, which stands in if the first overflows.
template <class W>
struct PowerSum {
  W p;
  W shrink;

  SG_HOST_DEVICE bool skips() const { return false; }

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* totals) const {
    const V x = math::fabs(values[0]);
    const V small = x * shrink;
    if (p == unbounded<W>) {
      totals[0] = x > totals[0] ? x : (x == x ? totals[0] : x);
      totals[1] = totals[0];
    } else {
      totals[0] += p == 1 ? x : math::pow(x, splat<V>(p));
      totals[1] += p == 1 ? small : math::pow(small, splat<V>(p));
    }
  }

  SG_HOST_DEVICE double combine(double a, double b) const {
    if (p != unbounded<W>) return a + b;
    return b > a || b != b ? b : a;
  }

  SG_HOST_DEVICE double norm(const double* totals) const {
    if (p == unbounded<W>) return totals[0];
    const bool fits = totals[0] < unbounded<double>;
    const double total = totals[fits ? 0 : 1];
    return (p == 2 ? math::sqrt(total) : math::pow(total, 1 / double{p})) / (fits ? 1 : shrink);
  }
};

/// `PowerSum` for p = 2. With no call to `pow` in the loop, the totals stay in registers.
template <class W>
struct SquareSum : PowerSum<W> {
  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* totals) const {
    const V small = values[0] * this->shrink;
    totals[0] += values[0] * values[0];
    totals[1] += small * small;
  }
};

/// Leaves each gradient's two totals in its slot.
template <class T, class Sum>
struct NormPass {
  using Operands = Types<T>;
  using Compute = Wide<T>;
  static constexpr unsigned written = 0;
  static constexpr unsigned optional = 0;
  static constexpr int totals = 2;
  static constexpr bool simd = true;

  Sum sum;

  SG_HOST_DEVICE Sum body(const void* /*slot*/) const { return sum; }
  SG_HOST_DEVICE double combine(double a, double b) const { return sum.combine(a, b); }
  SG_HOST_DEVICE void end(void* slot, const double* both) const {
    for (int j = 0; j < totals; ++j) static_cast<double*>(slot)[j] = both[j];
  }
};

/// Turns the totals of all the gradients into their true norm and a `StepControl`. It runs once.
template <class W>
struct FinishNorm {
  PowerSum<W> sum;
  const double* totals;
  Index count;
  double max_norm;
  ScaleState* scaler;   // null without one
  bool scaled;          // the gradients still carry its scale
  std::int64_t* skips;  // not null if the control is for a step under a scaler
  W* norm;
  StepControl* control;

  SG_HOST_DEVICE void operator()(Index /*unused*/) const {
    double all[2]{};
    for (Index i = 0; i < 2 * count; ++i) all[i % 2] = sum.combine(all[i % 2], totals[i]);
    const double scale = scaled ? scaler->scale : 1;
    const double length = sum.norm(all) / scale;
    const double ratio = max_norm == unbounded<double> ? 1 : max_norm / (length + 1e-6);
    *norm = static_cast<W>(length);
    control->factor = (ratio > 1 ? 1 : ratio) / (skips != nullptr ? scale : 1);
    control->skip = skips != nullptr && !(length < unbounded<double>);
    if (control->skip) {
      ++*skips;
      scaler->overflowed = true;
    }
  }
};

/// What the passes that rewrite gradients in place have in common.
template <class T>
struct RewritePass {
  using Operands = Types<T>;
  using Compute = Wide<T>;
  static constexpr unsigned written = 1;
  static constexpr unsigned optional = 0;
  static constexpr int totals = 0;
  static constexpr bool simd = true;
};

/// Multiplies by a control's factor or, with none, removes a scaler's scale.
template <class T>
struct MultiplyPass : RewritePass<T> {
  struct Body {
    Factor<Wide<T>> factor;

    SG_HOST_DEVICE bool skips() const { return factor.coarse == 1 && factor.fine == 1; }
    template <class V>
    SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* /*totals*/) const {
      values[0] = factor.times(values[0]);
    }
  };

  const StepControl* control;
  const ScaleState* scaler;

  SG_HOST_DEVICE Body body(const void* /*slot*/) const {
    return {Factor<Wide<T>>(control != nullptr ? control->factor : 1 / scaler->scale)};
  }
};

template <class T>
struct ClampPass : RewritePass<T> {
  using W = Wide<T>;

  struct Body {
    W limit;
    bool keeps_overflow;

    SG_HOST_DEVICE bool skips() const { return false; }
    template <class V>
    SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V* values, V* /*totals*/) const {
      const V x = values[0];
      values[0] = limited(x, limit);
      if (keeps_overflow) values[0] = math::fabs(x) == unbounded<W> ? x : values[0];
    }
  };

  double limit;
  const ScaleState* scaler;  // null unless the gradients still carry its scale
  bool keeps_overflow;       // a scaler has yet to see them

  SG_HOST_DEVICE Body body(const void* /*slot*/) const {
    return {W(scaler != nullptr ? limit * scaler->scale : limit), keeps_overflow};
  }
};

}  // namespace samegrad::detail
