// Groups of a few channels leave most of a vector idle. Several of them are therefore computed as one wider group whose
// weights are zero between them.
#pragma once

#include <algorithm>

#include "samegrad/backend/cpu/blocked/implicit_gemm.hpp"

namespace samegrad::detail::cpu::blocked {

class MergedGroups {
 public:
  explicit MergedGroups(const ConvShape& original)
      : shape(original),
        inputs_(original.in_channels / original.groups),
        outputs_(original.out_channels / original.groups) {
    factor_ = std::max<Index>(max_lanes / std::max(inputs_, outputs_), 1);
    while (original.groups % factor_ != 0) --factor_;
    shape.groups /= factor_;
  }

  bool merges() const { return factor_ > 1; }

  template <class T>
  void expand(const T* weight, T* merged) const {
    std::fill_n(merged, weight_count(shape), T{0});
    for_each_run([&](Index narrow, Index wide) { std::copy_n(weight + narrow, inputs_, merged + wide); });
  }

  template <class T>
  void extract(const T* merged, T* weight) const {
    for_each_run([&](Index narrow, Index wide) { std::copy_n(merged + wide, inputs_, weight + narrow); });
  }

  ConvShape shape;

 private:
  // Visits where each tap of each filter starts in the original weights and in the merged ones.
  template <class Visit>
  void for_each_run(Visit visit) const {
    for (Index output = 0, run = 0; output < shape.out_channels; ++output) {
      const Index place = output / outputs_ % factor_;
      for (Index tap = 0; tap < tap_count(shape); ++tap, ++run) visit(run * inputs_, (run * factor_ + place) * inputs_);
    }
  }

  Index inputs_;
  Index outputs_;
  Index factor_ = 1;
};

}  // namespace samegrad::detail::cpu::blocked
