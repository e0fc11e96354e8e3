// Tries whether this build and this thread round as IEEE 754 says, which no macro tells.
#pragma once

#include "samegrad/backend/cpu/instruction_set.hpp"

namespace samegrad::detail::cpu {

/// The rounding error of a product, which is zero unless the two operations were fused.
struct FusionProbe {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const volatile float* a, volatile float* error) {
    const volatile float rounded = *a * *a;
    *error = *a * *a - rounded;
  }
};

inline void check_arithmetic(const char* op) {
  const volatile float above_one = 1 + 0x1p-23F;
  volatile float result = 0;
  run_best<FusionProbe>(&above_one, &result);
  if (result != 0) fail(op, "this build fuses products with sums, and so has bits of its own; drop -ffp-contract=fast");
  const volatile float least = 0x1p-149F;
  result = least + least;
  if (result * 0x1p100F == 0) {
    fail(op, "this thread treats subnormal numbers as zero; was the program, or a library, linked with -ffast-math?");
  }
  if (above_one + least != above_one - least) fail(op, "this thread does not round to nearest; undo fesetround");
}

}  // namespace samegrad::detail::cpu
