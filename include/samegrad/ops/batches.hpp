// Walks batches of matrices that have any number of batch dimensions, in the runs that `gemm` takes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "samegrad/backend/portable/skip_zeros.hpp"
#include "samegrad/core/elementwise.hpp"
#include "samegrad/core/gemm_args.hpp"
#include "samegrad/tensor/array/arrays.hpp"

namespace samegrad::detail {

/// The first `rank` entries.
inline Shape leading(const Shape& shape, int rank) {
  Shape out;
  for (int d = 0; d < rank; ++d) out.push_back(shape[d]);
  return out;
}

inline Shape batch_of(const Shape& shape) { return leading(shape, shape.rank() - 2); }

inline Shape with_matrix(Shape batch, Index height, Index width) {
  batch.push_back(height);
  batch.push_back(width);
  return batch;
}

/// Cuts a batch into runs along which each of `n` operands is evenly spaced.
template <std::size_t n>
class BatchRuns {
 public:
  struct Run {
    Index count;
    std::array<Index, n> offsets;  // in elements, as are the steps
    std::array<Index, n> steps;

    /// The run's matrices in `a`, which is operand `i`.
    template <class T>
    GemmOperand<T> of(std::size_t i, const Array& a) const {
      if (!a.defined()) return {};
      return {a.data<T>() + offsets[i], a.strides[a.rank() - 2], a.strides[a.rank() - 1], steps[i]};
    }
  };

  /// Each operand is given by its strides along `batch`. No run is longer than `limit`.
  SG_DETAIL_OUTLINE BatchRuns(const Shape& batch, const std::array<Shape, n>& strides, Index limit) {
    for (std::size_t i = 0; i < n; ++i) operands_[i].strides = strides[i];
    shape_ = coalesce(batch, row_major(batch.rank()), operands_);
    along_ = static_cast<int>(std::max_element(shape_.begin(), shape_.end()) - shape_.begin());
    length_ = std::max<Index>(std::min(shape_[along_], limit), 1);
    runs_ = with_extent(shape_, along_, ceil_div(shape_[along_], length_));
  }

  Index size() const { return runs_.numel(); }

  SG_DETAIL_OUTLINE Run operator[](Index number) const {
    Run run{};
    for (int d = runs_.rank() - 1; d >= 0; number /= runs_[d--]) {
      const Index index = number % runs_[d] * (d == along_ ? length_ : 1);
      if (d == along_) run.count = std::min(length_, shape_[d] - index);
      for (std::size_t i = 0; i < n; ++i) run.offsets[i] += index * operands_[i].strides[d];
    }
    for (std::size_t i = 0; i < n; ++i) run.steps[i] = operands_[i].strides[along_];
    return run;
  }

 private:
  std::array<Strided, n> operands_;
  Shape shape_;
  Shape runs_;
  int along_ = 0;
  Index length_ = 1;
};

/// The strides of a batch of matrices, broadcast to `batch`; zeros for an undefined array.
inline Shape batch_strides(const Array& a, const Shape& batch) {
  return a.defined() ? broadcast_strides(batch_of(a.shape), a.strides, batch) : repeated(batch.rank(), 0);
}

template <class T>
GemmOperand<T> transposed(const GemmOperand<T>& a) {
  return {a.data, a.col_stride, a.row_stride, a.batch_stride};
}

/// The last two fields of `GemmArgs`.
struct ProductFlags {
  bool exact_in_tf32 = false;
  bool invariant = false;
};

/// c = a b + bias for `count` products of [m, k] by [k, n]. The rows of `c` or, with no bias, its columns are dense.
template <class T, class D>
void multiply(Exec<D> on, Index count, Index m, Index n, Index k, const GemmOperand<T>& a, const GemmOperand<T>& b,
              const GemmOperand<T>& c, const T* bias = nullptr, ProductFlags flags = {}) {
  if (count == 0 || m == 0 || n == 0) return;
  T* const out = const_cast<T*>(c.data);
  if (n == 1 || c.col_stride == 1) {
    gemm(on, GemmArgs<T>{m, n, k, a, b, out, std::max(c.row_stride, n), bias, count, c.batch_stride,
                         flags.exact_in_tf32, flags.invariant});
  } else {
    gemm(on, GemmArgs<T>{n, m, k, transposed(b), transposed(a), out, c.col_stride, nullptr, count, c.batch_stride,
                         flags.exact_in_tf32, flags.invariant});
  }
}

/// `multiply`, in which a zero in `a` gives zero whatever it meets. The rows of `c` are dense.
template <class W, class D>
void multiply_skipping_zeros(Exec<D> on, Index count, Index m, Index n, Index k, const GemmOperand<W>& a,
                             const GemmOperand<W>& b, const GemmOperand<W>& c, ProductFlags flags = {}) {
  multiply<W>(on, count, m, n, k, a, b, c, nullptr, flags);
  for_each_row(on, count * m, SkipZeros<W>{m, n, k, a, b, c}, n);
}

}  // namespace samegrad::detail
