// Attention for decoders: grouped heads, a cache, and rows that hold padding or several sequences. Each sequence is
// attended by itself, so its bits do not depend on what lies beside it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "samegrad/backend/portable/sequences.hpp"
#include "samegrad/ops/attention.hpp"

namespace samegrad {

template <class D = Cpu>
struct CausalAttentionOptions {
  /// Of the queries, [batch, length]. A sequence ends where the next position is not one more, and -1 is padding, which
  /// gives zeros. Without these, each row is one sequence, whose last query stands at its last key.
  Tensor<std::int64_t, D> positions = {};
  /// Key j is that of position j, as in a cache. Otherwise there is a key for each query, at that query's position.
  bool keys_by_position = false;
  /// A query sees no more than this many keys, its own included. 0 is no limit.
  std::int64_t window = 0;
  double dropout_p = 0;
  std::optional<double> scale = std::nullopt;
};

namespace detail {

/// Whether an array's tokens are shared out along `dim`, and no sequence crosses from one shard to the next.
inline bool is_split_between_sequences(const Form& a, int dim) { return a.axis == dim && a.partition->between_samples; }

struct TokenRun {
  Index row;
  Index begin;
  Index length;
  Index first_key;
  Index earlier_keys;  // that precede its first query
};

/// `positions` are a shard's, on the host. `continues` says that the rows go on from another shard's.
SG_DETAIL_OUTLINE inline std::vector<TokenRun> find_sequences(const char* op,
                                                              const std::vector<std::int64_t>& positions, Index length,
                                                              Index keys, bool by_position, bool continues) {
  std::vector<TokenRun> runs;
  for (Index i = 0; i < std::ssize(positions); ++i) {
    const std::int64_t position = positions[static_cast<std::size_t>(i)];
    const Index column = i % length;
    const std::int64_t before = column > 0 ? positions[static_cast<std::size_t>(i - 1)] : -1;
    if (position < 0) continue;
    if (by_position && position >= keys) fail(op, "there are ", keys, " keys, and a query has position ", position);
    if (before >= 0 && position - 1 == before) {
      ++runs.back().length;
      continue;
    }
    const bool follows = !runs.empty() && runs.back().row == i / length;
    if (follows && (by_position || (before < 0 && position > 0))) {
      fail(op, "a sequence is broken at position ", position, "; padding must come before it or after it");
    }
    if (continues && column == 0 && position > 0)
      fail(op, "each packed sample must start at position 0, got ", position);
    runs.push_back({i / length, column, 1, by_position ? 0 : column, by_position ? position : 0});
  }
  return runs;
}

/// Its inputs are [batch, key heads, group or 1, length, width]. It saves them, two absent masks, and the positions.
template <class W, class D>
struct CausalAttention : Op {
  static constexpr int tokens = 3;

  AttentionPlan plan;  // of the whole, with no mask
  Index window;
  bool keys_by_position;
  int axis;  // 0 or `tokens`

  void describe(Attributes& out) const {
    out.add_number("scale", plan.scale);
    out.add_number("dropout_p", plan.dropout);
    out.add("window, keys_by_position", {window, keys_by_position ? 1 : 0});
  }

  RowInput position_rows(const Array& positions) const { return rows(positions, axis == 0 ? 0 : 1); }
  RowOutput heads_like(const Array& a) const {
    return new_rows(a.kind, with_extent(a.shape, 2, plan.batch[2]), axis).in_order({0, tokens, 1, 2, 4});
  }

  void backward(Backward& pass) const {
    const auto saved = [&](std::size_t i) { return rows(pass.saved(i), axis); };
    const auto wanted = [&](std::size_t i) { return heads_like(pass.saved(i)).when(pass.needs(i)); };
    auto gradients =
        over_rows(name, {saved(0), saved(1), saved(2), position_rows(pass.saved(5)), rows(pass.grad(), axis)},
                  {wanted(0), wanted(1), wanted(2)}, [&](const Shard& shard) { run(shard, true); });
    for (std::size_t i = 0; i < gradients.size(); ++i) pass.send(i, std::move(gradients[i]));
  }

  void vjp(Vjp& pass) const {
    const auto kernel = [&](const Shard& s) {
      const Array positions = dense(s.in(1));
      for_each(Exec<D>{s.device}, s.out().numel(),
               VisibleKeys{plan.queries, plan.keys, window, keys_by_position, positions.data<std::int64_t>(),
                           s.out().data<bool>()});
    };
    attention_vjp(pass, plan, attention_kernels<W, D>,
                  over_rows(name, {rows(pass.saved(0), 0), rows(pass.saved(5), 0)},
                            new_rows(kind_of<bool, D>, {plan.batch[0], 1, 1, plan.queries, plan.keys}, 0), kernel));
  }

  /// The inputs are q, k, v, the positions, and for `backward` the result's gradient.
  SG_DETAIL_OUTLINE void run(const Shard& shard, bool backward) const {
    const Index batch = shard.in(0).shape[0];
    const Index length = shard.in(0).shape[tokens];
    const Index keys = shard.in(1).shape[tokens];
    std::vector<TokenRun> runs;
    if (shard.in(3).defined()) {
      std::vector<std::int64_t> positions(static_cast<std::size_t>(batch * length));
      download(positions.data(), shard.in(3));
      runs = find_sequences(name, positions, length, keys, keys_by_position, axis == tokens && shard.first_row > 0);
    } else {
      for (Index row = 0; row < batch && length > 0; ++row) runs.push_back({row, 0, length, 0, keys - length});
    }
    Index covered = 0;
    Index scores = 0;
    for (const TokenRun& one : runs) {
      covered += one.length;
      scores += one.length * (one.earlier_keys + one.length);
    }
    if (covered == 0 || covered < batch * length || (backward && keys_by_position)) {
      for (const Array& out : shard.outputs) fill_zero(out);
    }
    const Index step = std::min(plan.batch[1], Runtime<D>::tuning.attention_key_heads);
    const Index parts = ceil_div(plan.batch[1], step);
    Runtime<D>::run_shards(std::ssize(runs) * parts, scores * plan.batch[1] * plan.batch[2] * 16, [&](Index task) {
      const Index head = task % parts * step;
      attend(shard, backward, runs[static_cast<std::size_t>(task / parts)], head, std::min(step, plan.batch[1] - head));
    });
  }

 private:
  void attend(const Shard& shard, bool backward, const TokenRun& run, Index head, Index heads) const {
    AttentionPlan part = plan;
    part.batch = {1, heads, plan.batch[2]};
    part.axis = unsplit;
    part.queries = run.length;
    part.keys = run.earlier_keys + run.length;
    part.causal = part.invariant = true;
    part.offset = run.earlier_keys;
    part.window = window;
    const Index row = run.row + (axis == 0 ? shard.first_row : 0);
    const Index shift = axis == 0 ? 0 : shard.first_row;
    part.within.first = ((row * plan.batch[1] + head) * plan.batch[2] * plan.queries + shift + run.begin) * plan.keys +
                        shift + run.first_key;
    // The heads of a group become the queries of one head, which reads its keys once. Each sees them all.
    const bool folds = run.length == 1 && !backward && plan.dropout == 0;
    if (folds) std::swap(part.batch[2], part.queries);
    const auto own = [&](Array a, bool of_keys) {
      if (!a.defined()) return a;
      a = narrowed(narrowed(std::move(a), 0, run.row, 1), 1, head, heads);
      if (of_keys) return narrowed(std::move(a), tokens, run.first_key, part.keys);
      a = narrowed(std::move(a), tokens, run.begin, run.length);
      if (folds) {
        std::swap(a.shape[2], a.shape[tokens]);
        std::swap(a.strides[2], a.strides[tokens]);
      }
      return a;
    };
    const std::array in{own(shard.in(0), false), own(shard.in(1), true), own(shard.in(2), true),
                        backward ? own(shard.in(4), false) : Array{}};
    const std::array inputs{whole(in[0]),      whole(in[1]),      whole(in[2]),
                            whole(no_array()), whole(no_array()), whole(in[3])};
    std::array<Array, 4> outputs;
    for (std::size_t i = 0; i < shard.outputs.size(); ++i) outputs[i] = own(shard.out(i), i > 0);
    AttentionBlocks<W, D>::run(part, {inputs, outputs, shard.device, 0, 0}, backward);
  }
};

template <class W, class D>
SG_DETAIL_OUTLINE Tensor<W, D> record_causal_attention(const Tensor<W, D>& query, const Tensor<W, D>& key,
                                                       const Tensor<W, D>& value,
                                                       const CausalAttentionOptions<D>& options) {
  constexpr const char* op = "causal_attention";
  const Shape shape = query.shape();
  if (query.dim() != 4 || key.dim() != 4 || key.shape() != value.shape() || key.size(0) != shape[0] ||
      key.size(3) != shape[3] || key.size(1) < 1 || shape[1] % key.size(1) != 0) {
    fail(op,
         "the query must be [batch, heads, L, width], and the key and the value [batch, key heads, S, width], where ",
         "the key heads divide the heads; got ", shape, ", ", key.shape(), " and ", value.shape());
  }
  const Array& positions = array_or_none(options.positions);
  check_optional(op, "positions", positions, {shape[0], shape[2]});
  const bool by_position = options.keys_by_position && positions.defined();
  if (!by_position && (positions.defined() ? key.size(2) != shape[2] : key.size(2) < shape[2])) {
    fail(op, "there are ", shape[2], " queries and ", key.size(2),
         " keys; with positions they must be as many, unless ",
         "keys_by_position is set, and without them the keys must not be fewer");
  }
  if (options.window < 0) fail(op, "the window cannot be negative, got ", options.window);
  const Tensor<W, D> grouped = query.reshape({shape[0], key.size(1), shape[1] / key.size(1), shape[2], shape[3]});
  const Tensor<W, D> keys = key.unsqueeze(2);
  const Tensor<W, D> values = value.unsqueeze(2);
  const Array& q = array_of(grouped);
  const Array& k = array_of(keys);
  const Array& v = array_of(values);
  note_arguments(op, q, options.window, by_position);
  using Kernel = CausalAttention<W, D>;
  const bool packed = positions.defined() && !by_position && is_split_between_sequences(q, Kernel::tokens);
  const Kernel kernel{{op},
                      plan_attention(q, k, v, {}, {.dropout_p = options.dropout_p, .scale = options.scale}),
                      options.window,
                      by_position,
                      packed ? Kernel::tokens : 0};
  const Array y =
      over_rows(op, {rows(q, kernel.axis), rows(k, kernel.axis), rows(v, kernel.axis), kernel.position_rows(positions)},
                kernel.heads_like(q), [&](const Shard& shard) { kernel.run(shard, false); });
  const AnyTensor no_mask;
  return Tensor<W, D>(
             record(kernel, y, {grouped, keys, values, no_mask, no_mask}, {q, k, v, no_array(), no_array(), positions}))
      .reshape(shape);
}

}  // namespace detail

/// Each query of [batch, heads, L, width] attends to its own sequence's keys up to its own. `key` and `value` are
/// [batch, key heads, S, width], and each of their heads serves as many neighbouring heads of the query. On the CPU a
/// query's bits depend only on the keys and values that it sees.
template <TensorLike Q, TensorLike K, TensorLike V>
detail::TensorOf<Q> causal_attention(const Q& query, const K& key, const V& value,
                                     const CausalAttentionOptions<detail::DeviceOf<Q>>& options = {}) {
  if constexpr (detail::require_floating<Q>() && detail::require_same_type<Q, K>() &&
                detail::require_same_type<Q, V>()) {
    using W = detail::WideOf<Q>;
    return cast<detail::ElementOf<Q>>(
        detail::record_causal_attention<W, detail::DeviceOf<Q>>(cast<W>(query), cast<W>(key), cast<W>(value), options));
  } else {
    return {};
  }
}

}  // namespace samegrad
