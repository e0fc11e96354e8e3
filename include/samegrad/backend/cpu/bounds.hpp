// `check_bounds` (see `core/bounds.hpp`) on the CPU.
#pragma once

#include "samegrad/core/backend.hpp"
#include "samegrad/core/bounds.hpp"

namespace samegrad::detail {

inline void check_bounds(Exec<Cpu> /*on*/, const Bounds& bounds) {
  for (Index i = 0; i < bounds.count; ++i) {
    if (!bounds.rule.allows(bounds.values[i])) bounds.rule.refuse(bounds.values[i]);
  }
}

}  // namespace samegrad::detail
