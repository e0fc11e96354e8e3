// Float copies of 16-bit operands and results, through which the float kernels serve every 16-bit type.
#pragma once

#include <algorithm>
#include <concepts>

#include "samegrad/backend/cpu/blocked/tile.hpp"
#include "samegrad/backend/cpu/instruction_set.hpp"
#include "samegrad/backend/cpu/scratch.hpp"
#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/core/dtype.hpp"

namespace samegrad::detail::cpu::blocked {

inline constexpr Index conversions_worth_a_thread = Index{1} << 15;

template <class From, class To>
struct ConvertKernel {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const From* __restrict from, To* __restrict to, Index count) {
    constexpr Index step = Bytes / 2;  // a fixed count is what -O2 will vectorise
    Index i = 0;
    for (; i + step <= count; i += step) {
      for (Index j = 0; j < step; ++j) to[i + j] = static_cast<To>(from[i + j]);
    }
    for (; i < count; ++i) to[i] = static_cast<To>(from[i]);
  }
};

#ifdef __x86_64__
/// Converts `count`, a multiple of 8, between f16 and float with F16C, which every processor with AVX2 has. The two
/// instructions are spelled out because <immintrin.h> takes longer to parse than this whole library's kernels.
template <class From, class To>
__attribute__((target("avx2"))) void convert_f16c(const From* from, To* to, Index count) {
  for (Index i = 0; i < count; i += 8) {
    Vec<float, 8> wide;
    Vec<float, 4> narrow;
    if constexpr (std::same_as<From, f16>) {
      read(narrow, from + i);
      asm("vcvtph2ps %1, %0" : "=x"(wide) : "x"(narrow));
      write(to + i, wide);
    } else {
      read(wide, from + i);
      asm("vcvtps2ph $0, %1, %0" : "=x"(narrow) : "x"(wide));
      write(to + i, narrow);
    }
  }
}
#endif

template <class From, class To>
SG_DETAIL_OUTLINE void convert(const From* from, To* to, Index count) {
  const InstructionSet set = get_instruction_set();
  constexpr Index unit = 64;
  parallel_for(ceil_div(count, unit), conversions_worth_a_thread / unit, [&](Index first_unit, Index end_unit) {
    Index begin = first_unit * unit;
    const Index end = std::min(end_unit * unit, count);
#ifdef __x86_64__
    if constexpr (std::same_as<From, f16> || std::same_as<To, f16>) {
      const Index whole = set == InstructionSet::portable ? 0 : (end - begin) / 8 * 8;
      if (whole > 0) convert_f16c(from + begin, to + begin, whole);
      begin += whole;
    }
#endif
    run_kernel<ConvertKernel<From, To>>(set, from + begin, to + begin, end - begin);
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
