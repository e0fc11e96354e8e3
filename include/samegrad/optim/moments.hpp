// The pieces that Adam's relatives share.
#pragma once

#include <cstdint>

#include "samegrad/backend/portable/math.hpp"

namespace samegrad::detail {

/// An exponential moving average.
template <class T>
struct MovingAverage {
  T decay;
  T weight;  // rounded by itself: in float, 1 - 0.999 has only four good digits

  SG_HOST_DEVICE explicit MovingAverage(double rate) : decay(T(rate)), weight(T(1 - rate)) {}

  /// Folds `value` into `average` and returns that.
  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V operator()(V& average, const V& value) const {
    average = math::fma(splat<V>(decay), average, weight * value);
    return average;
  }
};

/// The weight that an average which began at zero has given to its values after `step` of them.
SG_HOST_DEVICE inline double bias_correction(double decay, std::int64_t step) {
  // 1 - decay^step by squaring, on the complements: that is quicker than `pow`, and nothing cancels.
  double given = 0;
  for (double power = 1 - decay; step > 0; step >>= 1, power *= 2 - power) {
    if ((step & 1) != 0) given += power * (1 - given);
  }
  return given;
}

/// NaN in `b` propagates.
template <class V>
SG_HOST_DEVICE SG_DETAIL_INLINE V larger_of(const V& a, const V& b) {
  return a > b ? a : b;
}

}  // namespace samegrad::detail
