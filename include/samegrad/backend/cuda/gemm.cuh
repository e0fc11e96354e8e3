// Matrix products on a GPU, by cuBLAS.
//
// cuBLAS is column-major, so it sees each row-major matrix as its transpose. It is asked for C' = B' A'.
#pragma once

#include <cublas_v2.h>

#include <algorithm>
#include <concepts>
#include <mutex>

#include "samegrad/backend/cuda/map.cuh"
#include "samegrad/backend/cuda/memory.cuh"
#include "samegrad/backend/cuda/tf32.cuh"
#include "samegrad/core/gemm_args.hpp"

namespace samegrad::detail {
namespace cuda {

inline void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = text(call, ": ", cublasGetStatusString(status), " (", cublasGetStatusName(status), ")");
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw Error(message);
}

struct SG_DETAIL_SHARED Blas {
  explicit Blas(int device) {
    cublasHandle_t made = nullptr;
    check(cublasCreate(&made), "cublasCreate");
    handle.reset(made);
    check(cublasSetStream(made, stream_of(device).get()), "cublasSetStream");
    // Otherwise the partial sums of a long 16-bit product may be rounded to 16 bits.
    check(cublasSetMathMode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "cublasSetMathMode");
  }

  Owned<cublasHandle_t, cublasDestroy> handle;
  std::mutex mutex;  // one product may be several kernels that share the handle's workspace
};

/// A batch of matrices as cuBLAS takes them, copied only if it cannot. A misaligned one is copied too: it would get
/// another kernel, and so other bits.
template <class T>
struct BlasOperand {
  BlasOperand(int device, GemmOperand<T> from, Index batch, Index rows, Index columns) {
    if (rows == 1) from.row_stride = columns;
    if (columns == 1) from.col_stride = 1;
    const bool by_rows = from.col_stride == 1 && from.row_stride >= columns;
    const bool by_columns = !by_rows && (rows == 1 || from.row_stride == 1) && from.col_stride >= rows;
    operation = by_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
    data = from.data;
    leading = by_columns ? from.col_stride : from.row_stride;
    batch_stride = batch > 1 ? from.batch_stride : 0;
    if ((by_rows || by_columns) && is_aligned(data)) return;

    const Shape shape{batch_stride == 0 ? 1 : batch, rows, columns};
    const Shape dense = by_columns ? Shape{rows * columns, 1, rows} : Shape{rows * columns, columns, 1};
    packed = {device, shape.numel()};
    copy(device, sizeof(T), shape, {packed.data(), dense},
         {const_cast<T*>(data), {batch_stride, from.row_stride, from.col_stride}});
    data = packed.data();
    leading = by_columns ? rows : columns;
    batch_stride = batch_stride == 0 ? 0 : rows * columns;
  }

  const T* data;
  cublasOperation_t operation;
  Index leading;
  Index batch_stride;
  Scratch<T> packed;
};

/// Sets every row of C to the bias, or to zero. The product is added to that before it is rounded.
template <class T>
void start_from_bias(int device, const GemmArgs<T>& args) {
  const bool has_bias = args.bias != nullptr;
  const Scratch<T> nothing(device, has_bias ? 0 : 1);
  if (!has_bias) zero(device, nothing.data(), sizeof(T));
  copy(device, sizeof(T), {args.batch, args.m, args.n}, {args.c, {args.c_batch_stride, args.c_row_stride, 1}},
       {has_bias ? const_cast<T*>(args.bias) : nothing.data(), {0, 0, has_bias ? 1 : 0}});
}

template <class T>
inline constexpr cudaDataType blas_type = std::same_as<T, double>  ? CUDA_R_64F
                                          : std::same_as<T, float> ? CUDA_R_32F
                                          : std::same_as<T, f16>   ? CUDA_R_16F
                                                                   : CUDA_R_16BF;

}  // namespace cuda

template <Floating T>
SG_DETAIL_OUTLINE void gemm(Exec<Cuda> on, const GemmArgs<T>& args) {
  if (args.batch == 0 || args.m == 0 || args.n == 0) return;
  if (args.bias != nullptr || args.k == 0) cuda::start_from_bias(on.device, args);
  if (args.k == 0) return;

  const cuda::BlasOperand<T> a(on.device, args.a, args.batch, args.m, args.k);
  const cuda::BlasOperand<T> b(on.device, args.b, args.batch, args.k, args.n);
  const Wide<T> alpha = 1;
  const Wide<T> beta = args.bias != nullptr ? 1 : 0;
  constexpr cudaDataType type = cuda::blas_type<T>;
  const bool tf32 = std::same_as<T, float> && (args.exact_in_tf32 || cuda::tf32_allowed);
  const cublasComputeType_t precision = std::same_as<T, double> ? CUBLAS_COMPUTE_64F
                                        : tf32                  ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                : CUBLAS_COMPUTE_32F;
  const Index c_leading = std::max(args.c_row_stride, args.n);
  const cuda::StreamGuard guard(on.device);
  cuda::Blas& blas = cuda::on_device<cuda::Blas>(on.device);
  const std::lock_guard lock(blas.mutex);
  if (args.batch == 1) {
    cuda::check(cublasGemmEx_64(blas.handle.get(), b.operation, a.operation, args.n, args.m, args.k, &alpha, b.data,
                                type, b.leading, a.data, type, a.leading, &beta, args.c, type, c_leading, precision,
                                CUBLAS_GEMM_DEFAULT),
                "cublasGemmEx");
    return;
  }
  cuda::check(cublasGemmStridedBatchedEx_64(blas.handle.get(), b.operation, a.operation, args.n, args.m, args.k, &alpha,
                                            b.data, type, b.leading, b.batch_stride, a.data, type, a.leading,
                                            a.batch_stride, &beta, args.c, type, c_leading, args.c_batch_stride,
                                            args.batch, precision, CUBLAS_GEMM_DEFAULT),
              "cublasGemmStridedBatchedEx");
}

}  // namespace samegrad::detail
