// Shares a tensor's memory with other code, with no copy.
#pragma once

#include <span>
#include <type_traits>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad {
namespace detail {

/// The array of a tensor whose address is about to be handed out. If for writing, that counts as one write in place.
SG_DETAIL_OUTLINE inline const Array& expose(const char* op, const AnyTensor& x, bool for_writing) {
  const Array& a = for_writing ? writable(op, x) : array_of(x);
  if (a.is_split()) fail(op, "a split tensor of shape ", a.shape, " has no single address; gather it first");
  if (for_writing) {
    a.mark_written();
    a.storage->exposed = true;
  }
  return a;
}

/// A tensor on memory that the caller keeps alive.
template <class T, class D>
Tensor<T, D> borrow(T* data, const Shape& shape, const Shape& strides, D device) {
  Array a(Form{kind_of<T, D>, device.index(), unsplit, shape, strides, {}}, make_ref<Storage>(data));
  a.storage->exposed = true;
  return wrap<T, D>(std::move(a));
}

template <class T>
std::span<T> span_of(const char* op, const AnyTensor& x) {
  const Array& a = expose(op, x, !std::is_const_v<T>);
  if (!a.is_dense(row_major(a.rank()))) {
    fail(op, "the shape ", a.shape, " with strides ", a.strides, " is not row-major; call contiguous() first");
  }
  return {a.data<T>(), static_cast<std::size_t>(a.numel())};
}

}  // namespace detail

/// The elements of a row-major tensor, in its device's memory, for as long as some tensor holds them.
template <class T, class D>
std::span<const T> as_span(const Tensor<T, D>& x) {
  return detail::span_of<const T>("as_span", x);
}

/// The same for writing. Taking it counts as a write in place; later writes through it cannot be noticed.
template <class T, class D>
std::span<T> as_writable_span(const Tensor<T, D>& x) {
  return detail::span_of<T>("as_writable_span", x);
}

/// A row-major tensor on `values`, which lie on `device` and must outlive it, its views and any graph that saved it.
template <Element T, std::size_t extent, Device D = Cpu>
Tensor<T, D> from_span(std::span<T, extent> values, const Shape& shape, D device = {}) {
  const Shape full = detail::views::infer_shape("from_span", {values.size()}, shape);
  return detail::borrow(values.data(), full, detail::dense_strides(full, detail::row_major(full.rank())), device);
}

}  // namespace samegrad
