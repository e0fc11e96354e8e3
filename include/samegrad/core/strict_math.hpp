// Refuses builds that give up IEEE arithmetic. The kernels round by adding large constants, and test for NaN and
// infinity. One such file is enough to break a program, since the linker keeps a single copy of each kernel.
#pragma once

#include <cstdio>
#include <cstdlib>

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__)
#error "samegrad: -Ofast, -ffast-math and their parts give wrong results here, such as exp(1) = 2; use -O3"
#endif

namespace samegrad::detail {

static_assert(sizeof(1.0) == sizeof(double), "samegrad: -fsingle-precision-constant gives wrong results here");

// Pragmas, and some of clang's flags, define no macro. Each file therefore tries its own arithmetic before `main`.
[[maybe_unused]] static const bool has_strict_math = [] {
  const volatile float unknown = 0.25F;
  const volatile float hidden_nan = __builtin_nanf("");
  const float rounded = (unknown + 0x1.8p23F) - 0x1.8p23F;
  const float nan = hidden_nan;
  if (rounded == 0 && nan != nan) return true;
  std::fputs("samegrad: " __BASE_FILE__ " was compiled with fast math, which gives wrong results here\n", stderr);
  std::abort();
}();

}  // namespace samegrad::detail
