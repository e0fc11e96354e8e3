// `check_bounds` (see `core/bounds.hpp`) on a GPU: a kernel leaves a note in host memory, which the next read finds.
#pragma once

#include <atomic>

#include "samegrad/backend/cuda/launch.cuh"
#include "samegrad/backend/cuda/monitors.cuh"
#include "samegrad/core/bounds.hpp"

namespace samegrad::detail {
namespace cuda {

struct BoundsNote {
  BoundsRule rule;
  volatile Index value;
  volatile int written;
};

/// Threads that race here write the same rule, and any one of their values will do.
struct CheckBounds {
  Bounds bounds;
  BoundsNote* note;

  __device__ void operator()(Index i) const {
    if (bounds.rule.allows(bounds.values[i]) || note->written != 0) return;
    note->rule = bounds.rule;
    note->value = bounds.values[i];
    __threadfence_system();
    note->written = 1;
  }
};

class BoundsMonitor final : public Monitor {
 public:
  explicit BoundsMonitor(int device) : device_(device) {
    note()->written = 0;
    Monitors::instance().add(this);
  }

  BoundsNote* note() const { return note_.get(); }

  /// Whichever GPU is read, since results pass from one to another. Each fault is thrown once.
  void report(int /*device*/) override {
    if (note()->written == 0) return;
    std::atomic_thread_fence(std::memory_order_acquire);
    const BoundsRule rule = note()->rule;
    const Index value = note()->value;
    note()->written = 0;
    rule.refuse(value, text(" (found late, on cuda:", device_, "; what was computed from it is wrong)").c_str());
  }

 private:
  int device_;
  Pinned<BoundsNote> note_ = allocate_pinned<BoundsNote>(device_, 1);
};

}  // namespace cuda

inline void check_bounds(Exec<Cuda> on, const Bounds& bounds) {
  for_each(on, bounds.count, cuda::CheckBounds{bounds, cuda::on_device<cuda::BoundsMonitor>(on.device).note()});
}

}  // namespace samegrad::detail
