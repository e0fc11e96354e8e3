// Tells filters that were learnt from those that were designed. Winograd's transforms mix the pixels of a patch, and
// undo that only up to rounding. A masked filter would then leak the pixels that it hides, and one that counts pixels
// would miscount.
#pragma once

#include <algorithm>
#include <cmath>

#include "samegrad/core/conv_args.hpp"

namespace samegrad::detail::cpu::blocked::winograd {

/// Whether 3x3 OHWI filters show a pattern that drawn or learnt ones do not: a tap that is alike over the channels, a
/// channel that two filters both lack at one tap, or many round numbers. It reads the first filter, and a few channels
/// of each tap of the others.
template <class T>
bool is_designed(const ConvShape& shape, const T* weight) {
  const Index depth = shape.in_channels / shape.groups;
  const Index taps = shape.height.kernel * shape.width.kernel;
  const Index run = std::min<Index>(depth, 4);
  Index round = 0;
  for (const T* tap = weight; tap != weight + shape.out_channels * taps * depth; tap += depth) {
    if (run == 4 && tap[0] == tap[1] && tap[0] == tap[2] && tap[0] == tap[3]) return true;
    const T sixteenths = 16 * tap[0];
    round += !(std::abs(sixteenths) < 0x1p30F) || sixteenths == static_cast<T>(static_cast<int>(sixteenths)) ? 1 : 0;
  }
  for (Index i = 0; i < taps * depth; ++i) {
    if (weight[i] == 0 && weight[taps * depth + i] == 0) return true;
  }
  return 10 * round >= shape.out_channels * taps;
}

}  // namespace samegrad::detail::cpu::blocked::winograd
