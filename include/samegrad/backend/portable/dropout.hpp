// Which elements dropout keeps, and the kernel that applies a mask.
#pragma once

#include <cstdint>

#include "samegrad/core/backend.hpp"
#include "samegrad/core/random.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// What the elements that stay are multiplied by.
inline double kept_scale(double p) { return p < 1 ? 1 / (1 - p) : 0; }

/// Fills a dense [outer, runs, length] part of a mask: true for an element that is kept. Element i of the whole,
/// counted row-major, is decided by word i of the call's random bits.
struct DrawMask {
  static constexpr int blocks = 8;  ///< that a task draws side by side, so that their multiplications overlap
  static constexpr int words = 4 * blocks;

  RandomKey key;
  double p;
  bool* out;
  Index first;  ///< the place of the first element in the whole
  Index length;
  Index runs = 1;
  Index run_step = 0;  ///< in the whole, as is the next
  Index outer_step = 0;

  SG_HOST_DEVICE Index tasks_per_run() const { return (length + 3 + words - 1) / words; }

  SG_HOST_DEVICE void operator()(Index task) const {
    const Index run = task / tasks_per_run();
    const Index start = first + run / runs * outer_step + run % runs * run_step;
    const Index block = start / 4 + task % tasks_per_run() * blocks;
    const Index offset = 4 * block - start;
    if (offset >= length) return;
    std::uint32_t bits[words];
    for (int i = 0; i < blocks; ++i) {
      const RandomBlock four = philox(key, static_cast<std::uint64_t>(block) + static_cast<std::uint64_t>(i));
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) bits[4 * i + j] = four.words[j];
    }
    const auto threshold = static_cast<std::uint32_t>(p * UINT32_MAX);
    bool* to = out + run * length;
    if (offset >= 0 && offset + words <= length) {
      for (int i = 0; i < words; ++i) to[offset + i] = bits[i] >= threshold;
    } else {
      for (Index i = offset < 0 ? 0 : offset; i < lesser(length, offset + words); ++i)
        to[i] = bits[i - offset] >= threshold;
    }
  }
};

template <class D>
void draw_mask(Exec<D> on, Index outer, const DrawMask& mask) {
  for_each(on, outer * mask.runs * mask.tasks_per_run(), mask, 8 * DrawMask::words);
}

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
