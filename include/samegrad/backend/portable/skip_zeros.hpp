// Mends a matrix product A B so that a zero in A contributes nothing, even against NaN or infinity in B. Attention
// needs that of the keys and values that a mask hides.
#pragma once

#include "samegrad/core/gemm_args.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// Computes again each row of C that is not finite. Its rows are those of all the products; C's columns are adjacent.
template <class W>
struct SkipZeros {
  using Compute = W;

  Index m;
  Index n;
  Index k;
  GemmOperand<W> a;
  GemmOperand<W> b;
  GemmOperand<W> c;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    W* out = const_cast<W*>(c.data) + row / m * c.batch_stride + row % m * c.row_stride;
    auto zero = spread(team, 0);
    for (auto column = team.across(n); column.more(); column.next()) zero += column.load(out) - column.load(out);
    if (team.sum(zero) == 0) return;
    const W* factors = a.data + row / m * a.batch_stride + row % m * a.row_stride;
    const W* terms = b.data + row / m * b.batch_stride;
    if (b.col_stride == 1) return multiply(team.across(n), factors, terms, out);
    for (Index j = 0; j < n && team.leads(); ++j)
      multiply(ScalarCursor<W, 1>{0, 1}, factors, terms + j * b.col_stride, out + j);
  }

 private:
  template <class Cursor>
  SG_HOST_DEVICE SG_DETAIL_INLINE void multiply(Cursor column, const W* factors, const W* terms, W* out) const {
    for (; column.more(); column.next()) {
      LongSum<decltype(column.load(terms))> sum;
      for (Index i = 0; i < k; ++i) {
        const W factor = factors[i * a.col_stride];
        if (factor != 0) sum += factor * column.load(terms + i * b.row_stride);
      }
      column.store(out, sum.value());
    }
  }
};

}  // namespace samegrad::detail
