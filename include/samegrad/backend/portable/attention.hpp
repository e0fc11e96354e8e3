// Row kernels for a dense block [heads, queries, keys] of attention scores.
#pragma once

#include "samegrad/backend/cpu/math.hpp"
#include "samegrad/core/backend.hpp"
#include "samegrad/core/gemm_args.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {

template <class W>
struct ScoreBlock {
  Index queries;
  Index keys;
  Index visible;  ///< the first query sees this many keys, and each later one sees one more
  W scale;
  W* scores;
  const bool* kept;  ///< by dropout, in the layout of the scores; may be null
  W kept_scale;

  SG_HOST_DEVICE Index seen_by(Index row) const { return lesser(keys, visible + row % queries); }

  /// Where a row of the block lies in an array of other strides; null if that is.
  SG_HOST_DEVICE W* row_in(const GemmOperand<W>& a, Index row) const {
    if (a.data == nullptr) return nullptr;
    return const_cast<W*>(a.data) + row / queries * a.batch_stride + row % queries * a.row_stride;
  }
};

/// Scales, masks and softmaxes the scores in place, and applies any dropout. A wholly masked row becomes zeros.
template <class W>
struct AttentionSoftmax {
  using Compute = W;

  ScoreBlock<W> block;
  GemmOperand<W> mask;  ///< added to the scores; its columns are adjacent; may be null

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    using V = typename Team::Value;
    W* x = block.scores + row * block.keys;
    const Index seen = block.seen_by(row);
    const W* bias = block.row_in(mask, row);
    V largest = spread(team, minus_infinity<W>);
    auto c = team.across(block.keys);
    for (; c.more() && c.column < seen; c.next()) {
      auto until_seen = c;
      until_seen.end = seen;
      const V scaled = bias != nullptr ? c.load(x) * block.scale + c.load(bias) : c.load(x) * block.scale;
      const V value = until_seen.pad(scaled, minus_infinity<W>);
      c.store(x, value);
      largest = value > largest ? value : largest;
    }
    for (; c.more(); c.next()) c.store(x, V{});

    // Weights this far below the largest are lost in rounding, and as subnormals they would slow the products down.
    constexpr W negligible = sizeof(W) == 4 ? -64 : -600;
    const W peak = team.max(largest);
    const W top = peak == minus_infinity<W> ? 0 : peak;
    V sum{};
    for (c = team.across(block.keys); c.more() && c.column < seen; c.next()) {
      const V shifted = c.pad(c.load(x) - top, minus_infinity<W>);
      const V power = math::exp(shifted < negligible ? V{} : shifted);
      const V value = shifted < negligible ? V{} : power;
      c.store(x, value);
      sum += value;
    }
    const W total = team.sum(sum);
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
    V sum{};
    auto c = team.across(block.keys);
    for (; c.more() && c.column < seen; c.next()) {
      if (kept != nullptr) c.store(dp, c.load(dp) * c.load(kept) * block.kept_scale);
      sum += c.load(p) * c.load(dp);
    }
    for (; c.more(); c.next()) c.store(dp, V{});
    const W total = team.sum(sum);
    for (c = team.across(block.keys); c.more() && c.column < seen; c.next()) {
      const V value = c.load(p) * (c.load(dp) - total);
      c.store(dp, value * block.scale);
      if (dmask != nullptr) c.store(dmask, value);
      if (kept != nullptr) c.store(p, c.load(p) * c.load(kept) * block.kept_scale);
    }
  }
};

/// Turns a bool mask into one to add: minus infinity where it equals `hidden`, and otherwise 0.
template <class W>
struct AdditiveMask {
  using Compute = W;
  using Inputs = Types<bool>;
  using Outputs = Types<W>;
  static constexpr bool simd = true;

  W hidden;

  template <class V>
  SG_HOST_DEVICE void operator()(const V* in, V* out) const {
    out[0] = in[0] == hidden ? splat<V>(minus_infinity<W>) : V{};
  }
};

}  // namespace samegrad::detail
