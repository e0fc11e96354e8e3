// The views of `Tensor` as free functions, as in `flatten(relu(x), 1)`. The members have the contracts.
#pragma once

#include <cstdint>
#include <vector>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad {

template <TensorLike X>
detail::TensorOf<X> reshape(const X& x, const Shape& shape) {
  return x.reshape(shape);
}
template <TensorLike X>
detail::TensorOf<X> flatten(const X& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
  return x.flatten(start_dim, end_dim);
}
template <TensorLike X>
detail::TensorOf<X> squeeze(const X& x) {
  return x.squeeze();
}
template <TensorLike X>
detail::TensorOf<X> squeeze(const X& x, std::int64_t dim) {
  return x.squeeze(dim);
}
template <TensorLike X>
detail::TensorOf<X> unsqueeze(const X& x, std::int64_t dim) {
  return x.unsqueeze(dim);
}
template <TensorLike X>
detail::TensorOf<X> permute(const X& x, const Shape& dims) {
  return x.permute(dims);
}
template <TensorLike X>
detail::TensorOf<X> transpose(const X& x, std::int64_t dim0, std::int64_t dim1) {
  return x.transpose(dim0, dim1);
}
template <TensorLike X>
detail::TensorOf<X> narrow(const X& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  return x.narrow(dim, start, length);
}
template <TensorLike X>
detail::TensorOf<X> select(const X& x, std::int64_t dim, std::int64_t index) {
  return x.select(dim, index);
}
template <TensorLike X>
std::vector<detail::TensorOf<X>> split(const X& x, std::int64_t size, std::int64_t dim = 0) {
  return x.split(size, dim);
}
template <TensorLike X>
std::vector<detail::TensorOf<X>> split(const X& x, const std::vector<std::int64_t>& sizes, std::int64_t dim = 0) {
  return x.split(sizes, dim);
}
template <TensorLike X>
std::vector<detail::TensorOf<X>> chunk(const X& x, std::int64_t chunks, std::int64_t dim = 0) {
  return x.chunk(chunks, dim);
}
template <TensorLike X>
std::vector<detail::TensorOf<X>> unbind(const X& x, std::int64_t dim = 0) {
  return x.unbind(dim);
}

}  // namespace samegrad
