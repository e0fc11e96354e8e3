// Reads and writes through what Python puts between brackets: a tensor of row numbers, or a mask.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "samegrad/ops/gather.hpp"
#include "samegrad/ops/mask.hpp"

namespace samegrad {
namespace detail::indexing {

/// `x` with the dimensions that `mask` covers merged into one.
template <class T, class D>
Tensor<T, D> rows_under(const char* op, const Tensor<T, D>& x, const Shape& mask) {
  const Shape shape = x.shape();
  if (mask.empty() || mask.size() > shape.size() || !std::equal(mask.begin(), mask.end(), shape.begin())) {
    fail(op, "the mask ", mask, " must have the shape of the first dimensions of ", shape);
  }
  return x.flatten(0, mask.rank() - 1);
}

/// Rows of `shape`, checked and counted from the start.
template <class D>
SG_DETAIL_OUTLINE Tensor<std::int64_t, D> row_numbers(const char* op, const Shape& shape, const Array& given) {
  const Index n = shape[wrap_dim(op, 0, shape)];
  const auto numbers = wrap<std::int64_t, D>(checked<D>(given, {.op = op, .noun = "index", .low = -n, .high = n}));
  return where(numbers < 0, numbers + n, numbers);
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> put_rows(const Tensor<T, D>& x, const Tensor<std::int64_t, D>& numbers,
                                        const Tensor<T, D>& values) {
  const Pick pick{"index_put", 0, true};
  const Shape picks = pick.picks_shape(x.shape(), numbers.shape());
  check_broadcasts_to(pick.op, values.shape(), picks);
  const Shape listed = with_extent(x.shape(), 0, numbers.numel());
  const auto index = numbers.reshape(with_extent(repeated(listed.rank(), 1), 0, listed[0])).expand(listed);
  return scatter_tensor(pick.op, x, 0, array_of(index), values.expand(picks).reshape(listed));
}

}  // namespace detail::indexing

/// PyTorch's `x[which]`, which is a copy. Integers [...] choose rows, and may count from the end. A mask has the shape
/// of the first dimensions of `x`, which become one that lists what it marks; the host waits to learn its length.
template <TensorLike X, TensorLike I>
detail::TensorOf<X> index(const X& x, const I& which) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  if constexpr (!std::same_as<detail::ElementOf<I>, bool>) {
    const auto numbers = ix::row_numbers<D>("index", x.shape(), ix::index_array<D>(which));
    return ix::take({"index", 0, true}, detail::evaluated(x), detail::dense(array_of(numbers)));
  } else if constexpr (ix::require_mask<X, I>()) {
    return ix::marked_rows("index", ix::rows_under("index", detail::evaluated(x), which.shape()), which.flatten());
  } else {
    return {};
  }
}

/// A copy of `x` after PyTorch's `x[which] = values`. The values are broadcast to the shape of `index(x, which)`. Where
/// a row is named twice, the last is written.
template <TensorLike X, TensorLike I, TensorLike V>
detail::TensorOf<X> index_put(const X& x, const I& which, const V& values) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<X>;
  if constexpr (!detail::require_same_type<X, V>() || !detail::require_same_device<X, I>()) {
    return {};
  } else if constexpr (std::same_as<detail::ElementOf<I>, bool>) {
    const auto table = ix::rows_under("index_put", detail::evaluated(x), which.shape());
    return ix::put_rows(table, nonzero(which.flatten()).flatten(), detail::evaluated(values)).reshape(x.shape());
  } else {
    const auto numbers = ix::row_numbers<D>("index_put", x.shape(), ix::index_array<D>(which));
    return ix::put_rows(detail::evaluated(x), numbers, detail::evaluated(values));
  }
}

}  // namespace samegrad
