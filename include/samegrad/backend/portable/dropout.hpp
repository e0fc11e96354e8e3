// Which elements dropout keeps, and the kernel that applies a mask.
#pragma once

#include <cstdint>

#include "samegrad/core/backend.hpp"
#include "samegrad/core/math.hpp"
#include "samegrad/core/random.hpp"

namespace samegrad::detail {

/// Also a distribution, for `draw`: true for an element that is kept.
struct DropRate {
  explicit DropRate(double p) : threshold(static_cast<std::uint64_t>(p * 0x1p53)), scale(p < 1 ? 1 / (1 - p) : 0) {}

  std::uint64_t threshold;
  double scale;

  SG_HOST_DEVICE void operator()(RandomBlock block, bool* pair) const {
    for (int i = 0; i < 2; ++i) pair[i] = block.wide(i) >> 11 >= threshold;
  }
};

template <class T>
struct ApplyMask {
  using Compute = Wide<T>;
  using Inputs = Types<T, bool>;
  using Outputs = Types<T>;
  static constexpr bool simd = true;

  Compute scale;

  template <class V>
  SG_HOST_DEVICE void operator()(const V* in, V* out) const {
    out[0] = in[0] * (in[1] * scale);
  }
};

}  // namespace samegrad::detail
