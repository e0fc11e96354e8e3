// What every back end's `gemm(Exec<D>, const GemmArgs<T>&)` is given.
#pragma once

#include "samegrad/core/dtype.hpp"

namespace samegrad::detail {

/// A batch of matrices that a kernel reads. Strides count elements; any may be 0, which repeats.
template <class T>
struct GemmOperand {
  const T* data = nullptr;
  Index row_stride = 0;
  Index col_stride = 0;
  Index batch_stride = 0;
};

/// C = A B + bias for each of `batch` products, with A [m, k], B [k, n] and C [m, n]. C is overwritten, even if k is 0,
/// and overlaps nothing else. 16-bit types add in float and round once.
template <class T>
struct GemmArgs {
  Index m = 0;
  Index n = 0;
  Index k = 0;
  GemmOperand<T> a = {};
  GemmOperand<T> b = {};
  T* c = nullptr;
  Index c_row_stride = 0;   ///< at least n; C's columns are adjacent
  const T* bias = nullptr;  ///< n adjacent values added to every row of every product, or null
  Index batch = 1;
  Index c_batch_stride = 0;    ///< must keep the results apart when `batch` is more than 1
  bool exact_in_tf32 = false;  ///< the sources were widened from 16 bits, so TF32 would round none of them
  /// On the CPU, an element's bits then depend on nothing but its own terms: not on m or n, nor on zeros at the end.
  bool invariant = false;
};

}  // namespace samegrad::detail
