// Float copies of 16-bit operands and results, through which the float kernels serve every 16-bit type.
#pragma once

#include <algorithm>

#include "samegrad/backend/cpu/blocked/tile.hpp"
#include "samegrad/backend/cpu/convert.hpp"
#include "samegrad/backend/cpu/scratch.hpp"
#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/core/dtype.hpp"

namespace samegrad::detail::cpu::blocked {

inline constexpr Index conversions_worth_a_thread = Index{1} << 15;

template <class From, class To>
SG_DETAIL_OUTLINE void convert(const From* from, To* to, Index count) {
  constexpr Index unit = 64;
  parallel_for(ceil_div(count, unit), conversions_worth_a_thread / unit, [&](Index begin, Index end) {
    convert_run(to + begin * unit, from + begin * unit, std::min(end * unit, count) - begin * unit);
  });
}

/// A float copy of `count` adjacent values. Null stays null.
class Widened {
 public:
  template <Half16 H>
  Widened(const H* values, Index count) : copy_(values != nullptr ? count : 0), present_(values != nullptr) {
    if (present_) convert(values, copy_.data(), count);
  }

  const float* data() const { return present_ ? copy_.data() : nullptr; }

 private:
  Scratch<float> copy_;
  bool present_;
};

}  // namespace samegrad::detail::cpu::blocked
