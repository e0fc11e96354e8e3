// What every back end's `check_bounds(Exec<D>, const Bounds&)` is given: labels or indices that lie on a device.
//
// The CPU throws at once. A GPU cannot without stalling, so it throws when the host next reads from it, and the kernels
// queued meanwhile still run: they must stay inside their buffers whatever the values are.
#pragma once

#include <cstdint>

#include "samegrad/core/dtype.hpp"
#include "samegrad/core/error.hpp"

namespace samegrad::detail {

/// Each value must be in [low, high), or be `ignored`. The texts are string literals.
struct BoundsRule {
  const char* op = nullptr;
  const char* noun = nullptr;
  Index low = 0;
  Index high = 0;
  bool ignores = false;
  Index ignored = 0;

  SG_HOST_DEVICE bool allows(Index value) const {
    return (value >= low && value < high) || (ignores && value == ignored);
  }

  [[noreturn]] SG_DETAIL_OUTLINE void refuse(Index value, const char* remark = "") const {
    const std::string allowed =
        low < high ? text("it must be from ", low, " to ", high - 1) : "there are none to choose";
    fail(op, noun, " ", value, " is out of range: ", allowed, ignores ? text(", or the ignored ", ignored) : "",
         remark);
  }
};

struct Bounds {
  BoundsRule rule = {};
  const std::int64_t* values = nullptr;  ///< dense
  Index count = 0;
};

}  // namespace samegrad::detail
