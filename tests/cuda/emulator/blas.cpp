// cuBLAS's general product, as its manual defines it: column-major, with its rules for leading dimensions.
#include <cublas_v2.h>

#include <algorithm>

#include "machine.hpp"

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace test::emulator {
namespace {

using samegrad::Dtype;
using std::int64_t;

Dtype dtype_for(cudaDataType type) {
  return type == CUDA_R_64F   ? Dtype::float64
         : type == CUDA_R_32F ? Dtype::float32
         : type == CUDA_R_16F ? Dtype::float16
                              : Dtype::bfloat16;
}

/// A batch of `rows` by `columns` matrices, after `operation`.
struct Matrices {
  const void* data;
  Dtype dtype;
  cublasOperation_t operation;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t stride;

  bool is_valid() const { return leading >= std::max<int64_t>(1, operation == CUBLAS_OP_N ? rows : columns); }
  int64_t index(int64_t batch, int64_t i, int64_t j) const {
    return batch * stride + (operation == CUBLAS_OP_N ? i + j * leading : j + i * leading);
  }
  std::size_t bytes(int64_t batches) const {
    return static_cast<std::size_t>(index(batches - 1, rows - 1, columns - 1) + 1) * samegrad::detail::size_of(dtype);
  }
  std::vector<double> dense(int64_t batch, bool tf32) const {
    std::vector<double> values;
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) values.push_back(read(dtype, data, index(batch, i, j), tf32));
    }
    return values;
  }
};

void multiply(const Matrices& a, const Matrices& b, const Matrices& c, int64_t batch, double alpha, double beta,
              bool tf32) {
  const std::vector<double> left = a.dense(batch, tf32);
  const std::vector<double> right = b.dense(batch, tf32);
  for (int64_t j = 0; j < c.columns; ++j) {
    std::vector<double> sums(static_cast<std::size_t>(c.rows));
    for (int64_t p = 0; p < a.columns; ++p) {
      for (int64_t i = 0; i < c.rows; ++i) sums.data()[i] += left.data()[i + p * a.rows] * right.data()[p + j * b.rows];
    }
    for (int64_t i = 0; i < c.rows; ++i) {
      const int64_t at = c.index(batch, i, j);
      const double before = beta == 0 ? 0 : beta * read(c.dtype, c.data, at);
      write(c.dtype, const_cast<void*>(c.data), at, alpha * sums.data()[i] + before);
    }
  }
}

}  // namespace

extern "C" {

const char* cublasGetStatusName(cublasStatus_t /*status*/) { return "CUBLAS_STATUS"; }
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an emulated failure"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return need_context(), *handle = new cublasContext, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  return handle->math = math, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t a_operation,
                                             cublasOperation_t b_operation, int64_t m, int64_t n, int64_t k,
                                             const void* alpha, const void* a_data, cudaDataType a_type, int64_t lda,
                                             long long a_stride, const void* b_data, cudaDataType b_type, int64_t ldb,
                                             long long b_stride, const void* beta, void* c_data, cudaDataType c_type,
                                             int64_t ldc, long long c_stride, int64_t batches,
                                             cublasComputeType_t precision, cublasGemmAlgo_t /*algorithm*/) {
  const Matrices a{a_data, dtype_for(a_type), a_operation, m, k, lda, a_stride};
  const Matrices b{b_data, dtype_for(b_type), b_operation, k, n, ldb, b_stride};
  const Matrices c{c_data, dtype_for(c_type), CUBLAS_OP_N, m, n, ldc, c_stride};
  const bool tf32 = precision == CUBLAS_COMPUTE_32F_FAST_TF32;
  const bool wide = precision == CUBLAS_COMPUTE_64F;
  if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  if (a_type != c_type || b_type != c_type || wide != (c_type == CUDA_R_64F) || (tf32 && c_type != CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  require(handle->stream->device == current_device(), "a cuBLAS handle is used while another GPU is current");
  require((handle->math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) != 0, "cuBLAS may add in 16 bits");
  for (const Matrices& operand : {a, b, c}) require_on(current_device(), operand.data, operand.bytes(batches));
  const Dtype scalar = wide ? Dtype::float64 : Dtype::float32;
  enqueue(handle->stream, [=, times = read(scalar, alpha, 0), keep = read(scalar, beta, 0)] {
    for (int64_t batch = 0; batch < batches; ++batch) multiply(a, b, c, batch, times, keep, tf32);
  });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation,
                               int64_t m, int64_t n, int64_t k, const void* alpha, const void* a, cudaDataType a_type,
                               int64_t lda, const void* b, cudaDataType b_type, int64_t ldb, const void* beta, void* c,
                               cudaDataType c_type, int64_t ldc, cublasComputeType_t precision,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b, b_type,
                                       ldb, 0, beta, c, c_type, ldc, 0, 1, precision, algorithm);
}

}  // extern "C"
}  // namespace test::emulator
