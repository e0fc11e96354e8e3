// Row kernels for a dense block [heads, queries, keys] of attention scores.
#pragma once

#include <cstddef>

#include "samegrad/backend/portable/math.hpp"
#include "samegrad/core/backend.hpp"
#include "samegrad/core/gemm_args.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// A mask of the scores as its owner made it, with adjacent columns: bool, or floating and added to them.
struct ScoreMask {
  const std::byte* data = nullptr;  ///< null for none
  Index batch_stride = 0;           ///< in bytes, as is the next
  Index row_stride = 0;
  Dtype dtype = Dtype::boolean;
  bool hides = false;  ///< what a bool is where a key is hidden

  /// A hidden score becomes minus infinity, even if it was NaN.
  template <class W, class Cursor, class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V apply(const std::byte* row, const Cursor& c, const V& scores) const {
    const V hidden = splat<V>(minus_infinity<W>);
    if (dtype == Dtype::boolean) return c.load(reinterpret_cast<const bool*>(row)) == W(hides) ? hidden : scores;
    V bias = hidden;
    if (dtype == dtype_of<W>) {
      bias = c.load(reinterpret_cast<const W*>(row));
    } else if constexpr (sizeof(W) == 4) {
      bias = dtype == Dtype::float16 ? c.load(reinterpret_cast<const f16*>(row))
                                     : c.load(reinterpret_cast<const bf16*>(row));
    }
    return bias == hidden ? hidden : scores + bias;
  }
};

template <class W>
struct ScoreBlock {
  Index queries;
  Index keys;
  Index visible;  ///< the first query sees this many keys, and each later one sees one more
  W scale;
  W* scores;
  const bool* kept;  ///< by dropout, in the layout of the scores; may be null
  W kept_scale;
  Index window;  ///< a query sees only the last so many of those keys; 0 for all

  SG_HOST_DEVICE Index seen_by(Index row) const { return lesser(keys, visible + row % queries); }

  /// Where a row of the block lies in an array of other strides; null if that is.
  SG_HOST_DEVICE W* row_in(const GemmOperand<W>& a, Index row) const {
    if (a.data == nullptr) return nullptr;
    return const_cast<W*>(a.data) + row / queries * a.batch_stride + row % queries * a.row_stride;
  }
  SG_HOST_DEVICE const std::byte* row_in(const ScoreMask& mask, Index row) const {
    return mask.data == nullptr ? nullptr
                                : mask.data + row / queries * mask.batch_stride + row % queries * mask.row_stride;
  }
};

/// Scales, masks and softmaxes the scores in place, and applies any dropout. A wholly masked row becomes zeros.
template <class W>
struct AttentionSoftmax {
  using Compute = W;

  ScoreBlock<W> block;
  ScoreMask masks[2];

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    using V = typename Team::Value;
    W* x = block.scores + row * block.keys;
    const Index seen = block.seen_by(row);
    const std::byte* const mask_rows[] = {block.row_in(masks[0], row), block.row_in(masks[1], row)};
    V largest = spread(team, minus_infinity<W>);
    auto c = team.across(block.keys);
    for (; c.more() && c.column < seen; c.next()) {
      auto until_seen = c;
      until_seen.end = seen;
      V scaled = c.load(x) * block.scale;
      for (int i = 0; i < 2 && mask_rows[i] != nullptr; ++i)
        scaled = masks[i].template apply<W>(mask_rows[i], c, scaled);
      if (block.window > 0 && c.column < seen - block.window) {
        auto before_window = c;
        before_window.end = seen - block.window;
        scaled = before_window.pad(spread(team, 1), 0) == 1 ? spread(team, minus_infinity<W>) : scaled;
      }
      const V value = until_seen.pad(scaled, minus_infinity<W>);
      c.store(x, value);
      largest = value > largest ? value : largest;
    }
    for (; c.more(); c.next()) c.store(x, V{});

    // Weights this far below the largest are lost in rounding, and as subnormals they would slow the products down.
    constexpr W negligible = sizeof(W) == 4 ? -64 : -600;
    const W peak = team.max(largest);
    const W top = peak == minus_infinity<W> ? 0 : peak;
    RowSum<V> sum;
    for (c = team.across(block.keys); c.more() && c.column < seen; c.next()) {
      const V shifted = c.pad(c.load(x) - top, minus_infinity<W>);
      const V power = math::exp(shifted < negligible ? V{} : shifted);
      const V value = shifted < negligible ? V{} : power;
      c.store(x, value);
      sum += value;
    }
    const W total = team.sum(sum.value());
    const W share = total == 0 ? 0 : (block.kept != nullptr ? block.kept_scale : 1) / total;
    for (c = team.across(block.keys); c.more() && c.column < seen; c.next()) {
      c.store(
          x, c.load(x) * (block.kept != nullptr ? c.load(block.kept + row * block.keys) * share : spread(team, share)));
    }
  }
};

/// The block holds weights before dropout, and `grad` the gradient of those after it. Afterwards the block holds the
/// weights after dropout, and `grad` the gradient of the unscaled scores.
template <class W>
struct AttentionSoftmaxBackward {
  using Compute = W;

  ScoreBlock<W> block;
  W* grad;
  GemmOperand<W> grad_mask;  ///< written unless it is null

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    using V = typename Team::Value;
    W* p = block.scores + row * block.keys;
    W* dp = grad + row * block.keys;
    W* dmask = block.row_in(grad_mask, row);
    const bool* kept = block.kept != nullptr ? block.kept + row * block.keys : nullptr;
    const Index seen = block.seen_by(row);
    RowSum<V> sum;
    auto c = team.across(block.keys);
    for (; c.more() && c.column < seen; c.next()) {
      // The value of a hidden key may be NaN.
      V slope = c.load(p) == 0 ? V{} : c.load(dp);
      if (kept != nullptr) slope *= c.load(kept) * block.kept_scale;
      c.store(dp, slope);
      sum += c.load(p) * slope;
    }
    for (; c.more(); c.next()) c.store(dp, V{});
    const W total = team.sum(sum.value());
    for (c = team.across(block.keys); c.more() && c.column < seen; c.next()) {
      const V value = c.load(p) * (c.load(dp) - total);
      c.store(dp, value * block.scale);
      if (dmask != nullptr) c.store(dmask, value);
      if (kept != nullptr) c.store(p, c.load(p) * c.load(kept) * block.kept_scale);
    }
  }
};

}  // namespace samegrad::detail
