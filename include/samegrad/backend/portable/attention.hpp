// The row kernel that turns a block of attention scores into probabilities.
#pragma once

#include "samegrad/backend/portable/softmax.hpp"
#include "samegrad/core/gemm_args.hpp"

namespace samegrad::detail {

/// Scales, masks and softmaxes dense scores [heads, queries, keys] in place. A wholly masked row becomes zeros.
template <class W>
struct AttentionSoftmax {
  using Compute = W;

  Index queries;
  Index keys;
  Index visible;  ///< the first query sees this many keys, and each later one sees one more
  W scale;
  GemmOperand<W> mask;  ///< added to the scores; its columns are adjacent; may be null
  W* scores;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    using V = typename Team::Value;
    W* x = scores + row * keys;
    const Index query = row % queries;
    const Index seen = lesser(keys, visible + query);
    const W* bias = mask.data ? mask.data + row / queries * mask.batch_stride + query * mask.row_stride : nullptr;
    V largest = spread(team, minus_infinity<W>);
    auto c = team.across(keys);
    for (; c.more() && c.column < seen; c.next()) {
      const V scaled = bias != nullptr ? c.load(x) * scale + c.load(bias) : c.load(x) * scale;
      const V value = decltype(c){c.column, seen}.pad(scaled, minus_infinity<W>);
      c.store(x, value);
      largest = value > largest ? value : largest;
    }
    for (; c.more(); c.next()) c.store(x, V{});

    const W peak = team.max(largest);
    const W top = peak == minus_infinity<W> ? 0 : peak;
    V sum{};
    for (c = team.across(keys); c.more() && c.column < seen; c.next()) {
      const V value = c.pad(math::exp(c.load(x) - top), 0);
      c.store(x, value);
      sum += value;
    }
    const W total = team.sum(sum);
    const W share = total == 0 ? 0 : 1 / total;
    for (c = team.across(keys); c.more() && c.column < seen; c.next()) c.store(x, c.load(x) * share);
  }
};

}  // namespace samegrad::detail
