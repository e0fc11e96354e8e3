// Reductions on the CPU (see `core/elementwise.hpp`).
//
// The dimensions are arranged as a matrix whose rows run along memory, so that either each row or each column makes one
// result. The matrix is cut into tiles by its shape alone, and the tiles' partial results are combined in order.
#pragma once

#include <algorithm>
#include <span>

#include "samegrad/backend/cpu/map.hpp"
#include "samegrad/backend/cpu/scratch.hpp"
#include "samegrad/core/reducers.hpp"

namespace samegrad::detail {
namespace cpu {

struct ReductionPlan {
  Shape shape;  // coalesced
  bool along_rows = true;
  Index rows = 1;
  Index columns = 1;
  Index tile_rows = 1;
  Index tile_columns = 1;

  Index results() const { return along_rows ? rows : columns; }
  Index partials() const { return along_rows ? ceil_div(columns, tile_columns) : ceil_div(rows, tile_rows); }
};

SG_DETAIL_COMPILED ReductionPlan plan_reduction(const Shape& shape, unsigned dims, bool logical_order,
                                                std::span<Strided> operands) {
  const auto is_reduced = [&](Index d) { return ((dims >> d) & 1U) != 0; };
  const Shape memory = leading_order(shape, operands.subspan(1));
  ReductionPlan plan;
  for (const Index d : memory) {
    if (shape[d] > 1) plan.along_rows = is_reduced(d);
  }
  const Shape kept = order_of(shape, operands[0].strides);
  const Shape reduced = logical_order ? row_major(shape.rank()) : memory;
  Shape order;
  for (const bool inner : {false, true}) {
    const bool take_reduced = inner == plan.along_rows;
    for (const Index d : take_reduced ? reduced : kept) {
      if (is_reduced(d) != take_reduced) continue;
      order.push_back(d);
      (inner ? plan.columns : plan.rows) *= shape[d];
    }
  }
  operands[0] = {nullptr, repeated(shape.rank(), 0)};
  plan.shape = coalesce(shape, order, operands);
  plan.tile_columns = std::clamp<Index>(plan.columns, 1, plan.along_rows ? elementwise_grain : 1024);
  plan.tile_rows = std::max<Index>(elementwise_grain / plan.tile_columns, plan.along_rows ? 1 : 128);
  return plan;
}

/// Receives some consecutive values of one row, and which of a result's partials they belong to.
using FoldRun = FunctionRef<void(const void* values, Index row, Index column, Index count, Index partial)>;

SG_DETAIL_COMPILED void sweep_tiles(const BlockKernel& kernel, const ReductionPlan& plan,
                                    std::span<const Strided> operands, FoldRun fold) {
  const Index across = ceil_div(plan.columns, plan.tile_columns);
  const Index size = std::clamp<Index>(plan.rows, 1, plan.tile_rows) * plan.tile_columns;
  parallel_for(
      ceil_div(plan.rows, plan.tile_rows) * across, ceil_div(elementwise_grain, size), [&](Index t, Index end) {
        Sweep sweep(kernel, plan.shape, operands);
        for (; t < end; ++t) {
          const auto split_at_rows = [&](const void* values, Index position, Index count) {
            for (Index done = 0, row = position / plan.columns, column = position % plan.columns; done < count; ++row) {
              const Index length = std::min(count - done, plan.columns - column);
              fold(static_cast<const std::byte*>(values) + done * kernel.item, row, std::exchange(column, 0), length,
                   plan.along_rows ? t % across : t / across);
              done += length;
            }
          };
          const Sweep::Consumer consumer(split_at_rows);
          const Index top = t / across * plan.tile_rows;
          const Index bottom = std::min(top + plan.tile_rows, plan.rows);
          const Index left = t % across * plan.tile_columns;
          const Index right = std::min(left + plan.tile_columns, plan.columns);
          if (across == 1) {
            sweep.run(top * plan.columns, bottom * plan.columns, &consumer);
            continue;
          }
          for (Index row = top; row < bottom; ++row) {
            sweep.run(row * plan.columns + left, row * plan.columns + right, &consumer);
          }
        }
      });
}

// Both folds work on a fixed number of independent accumulators, which the compiler turns into vectors.
inline constexpr int fold_width = 32;

template <class R, class C, class A = typename R::Accumulator>
SG_DETAIL_INLINE A fold_row(A total, const C* values, Index count, Index first) {
  Index i = 0;
  if (!R::uses_position && count >= 2 * fold_width) {
    A lanes[fold_width];
    for (A& lane : lanes) lane = R::identity();
    for (; i + fold_width <= count; i += fold_width) {
      for (int j = 0; j < fold_width; ++j) lanes[j] = R::combine(lanes[j], R::lift(values[i + j], 0));
    }
    for (int j = 0; j < 8; ++j) {
      lanes[j] = R::combine(R::combine(lanes[j], lanes[j + 8]), R::combine(lanes[j + 16], lanes[j + 24]));
    }
    for (int j = 0; j < 8; ++j) total = R::combine(total, lanes[j]);
  }
  for (; i < count; ++i) total = R::combine(total, R::lift(values[i], first + i));
  return total;
}

template <class R, class C, class A = typename R::Accumulator>
SG_DETAIL_INLINE void fold_columns(A* __restrict totals, const C* __restrict values, Index count, Index row) {
  Index i = 0;
  for (; i + fold_width <= count; i += fold_width) {
    for (int j = 0; j < fold_width; ++j) totals[i + j] = R::combine(totals[i + j], R::lift(values[i + j], row));
  }
  for (; i < count; ++i) totals[i] = R::combine(totals[i], R::lift(values[i], row));
}

template <class R, class C>
struct Fold {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(typename R::Accumulator* totals, const C* values, bool along_rows, Index row,
                                   Index column, Index count) {
    if (!along_rows) return fold_columns<R>(totals + column, values, count, row);
    totals[row] = fold_row<R>(totals[row], values, count, column);
  }
};

template <class C, class R>
SG_DETAIL_OUTLINE void run_reduction(const R& reducer, BlockKernel kernel, const Shape& shape, unsigned dims,
                                     std::span<Strided> operands) {
  auto* out = static_cast<typename R::Result*>(operands[0].data);
  if (kernel.lanes > 1) kernel.lanes = lanes_in<C, logical_bytes>;  // where blocks end decides the order of additions
  const ReductionPlan plan = plan_reduction(shape, dims, R::uses_position, operands);
  const Index results = plan.results();
  const Index partials = std::max<Index>(plan.partials(), 1);
  const Scratch<typename R::Accumulator> totals(results * partials);
  std::fill_n(totals.data(), results * partials, R::identity());
  sweep_tiles(kernel, plan, operands, [&](const void* values, Index row, Index column, Index count, Index partial) {
    run_best<Fold<R, C>, Floating<C> && !R::uses_position>(
        totals.data() + partial * results, static_cast<const C*>(values), plan.along_rows, row, column, count);
  });
  for (Index partial = 1; partial < partials; ++partial) {
    for (Index i = 0; i < results; ++i) totals[i] = R::combine(totals[i], totals[partial * results + i]);
  }
  for (Index i = 0; i < results; ++i) out[i] = reducer.finish(totals[i]);
}

}  // namespace cpu

template <class R, class F>
void reduce(Exec<Cpu> /*on*/, const R& reducer, const F& functor, const Shape& shape, unsigned dims,
            std::span<Strided> operands) {
  using C = typename F::Compute;
  cpu::run_reduction<C>(reducer, cpu::block_kernel<F, Types<C>>(functor), shape, dims, operands);
}

}  // namespace samegrad::detail
