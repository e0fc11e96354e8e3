// Shares memory between CPU tensors and Eigen. It is apart from samegrad.hpp because Eigen is slow to compile.
#pragma once

#include <Eigen/Core>
#include <type_traits>
#include <utility>

#include "samegrad/tensor/spans.hpp"

namespace samegrad {
namespace detail {

template <class T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using EigenStride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;

/// An `Eigen::Map` that keeps its elements alive.
template <class Matrix>
class HeldMap : public Eigen::Map<Matrix, Eigen::Unaligned, EigenStride> {
  using Base = Eigen::Map<Matrix, Eigen::Unaligned, EigenStride>;

 public:
  HeldMap(const Base& map, Ref<Storage> storage) : Base(map), held_(std::move(storage)) {}
  HeldMap(const HeldMap&) = default;
  ~HeldMap() = default;

  // As for any map, these write the elements.
  using Base::operator=;
  HeldMap& operator=(const HeldMap& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    Base::operator=(other);
    return *this;
  }

 private:
  Ref<Storage> held_;
};

template <class Derived>
void takes_dense(const Eigen::DenseBase<Derived>&);
template <class M>
concept EigenDense = requires(const M& matrix) {
  takes_dense(matrix);
};

template <class Matrix>
HeldMap<Matrix> eigen_map(const char* op, const AnyTensor& x) {
  const Array& a = expose(op, x, !std::is_const_v<Matrix>);
  if (a.rank() > 2) fail(op, "the tensor must have at most 2 dimensions, and has the shape ", a.shape);
  const auto extent = [&](int d) { return d < a.rank() ? a.shape[d] : 1; };
  const auto stride = [&](int d) { return d < a.rank() ? a.strides[d] : 1; };
  return {{a.data<typename Matrix::Scalar>(), extent(0), extent(1), EigenStride(stride(0), stride(1))}, a.storage};
}

}  // namespace detail

/// An `Eigen::Map` on a tensor of at most two dimensions, with any strides. A vector becomes a column. It
/// keeps the elements alive.
template <class T>
auto as_eigen(const Tensor<T, Cpu>& x) {
  return detail::eigen_map<const detail::EigenMatrix<T>>("as_eigen", x);
}

/// The same for writing, with the rules of `as_writable_span`.
template <class T>
auto as_writable_eigen(const Tensor<T, Cpu>& x) {
  return detail::eigen_map<detail::EigenMatrix<T>>("as_writable_eigen", x);
}

/// A tensor on a matrix, array, map or block, whose memory must outlive it. A type that is a vector gives one
/// dimension.
template <class M, class Plain = std::remove_reference_t<M>>
requires detail::EigenDense<Plain>
auto from_eigen(M&& matrix, Cpu device = {}) {
  static_assert(std::is_lvalue_reference_v<M> || !std::derived_from<Plain, Eigen::PlainObjectBase<Plain>>,
                "samegrad: from_eigen does not copy, so it cannot take a temporary matrix");
  const Shape strides =
      Plain::IsVectorAtCompileTime ? Shape{matrix.innerStride()} : Shape{matrix.rowStride(), matrix.colStride()};
  for (const std::int64_t stride : strides) {
    if (stride < 0) detail::fail("from_eigen", "strides cannot be negative: ", strides);
  }
  const Shape shape = Plain::IsVectorAtCompileTime ? Shape{matrix.size()} : Shape{matrix.rows(), matrix.cols()};
  return detail::borrow(matrix.data(), shape, strides, device);
}

}  // namespace samegrad
