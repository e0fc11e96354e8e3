// Turns integers into vectors: the rows of a table of weights, or one-hot ones.
#pragma once

#include <cstdint>
#include <optional>

#include "samegrad/expr/operators.hpp"
#include "samegrad/ops/take.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad {

struct EmbeddingOptions {
  /// This row gets no gradient. It may count from the end.
  std::optional<std::int64_t> padding_idx = {};
};

namespace detail::indexing {

/// The row that `options` names among `count`, or -1.
inline Index padding_row(const char* op, EmbeddingOptions options, Index count) {
  if (!options.padding_idx) return -1;
  const Index row = *options.padding_idx;
  if (row < -count || row >= count) fail(op, "padding_idx ", row, " is out of range for ", count, " rows");
  return row < 0 ? row + count : row;
}

}  // namespace detail::indexing

/// The rows of `weight` [count, width] that `indices` [...] name, as [..., width]. An index out of range throws.
template <TensorLike I, TensorLike W>
detail::TensorOf<W> embedding(const I& indices, const W& weight, EmbeddingOptions options = {}) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<W>;
  if (weight.dim() != 2) detail::fail("embedding", "the weight must have 2 dimensions, got ", weight.shape());
  const ix::Pick pick{"embedding", 0, true, ix::padding_row("embedding", options, weight.size(0))};
  return ix::take(pick, detail::evaluated(weight),
                  ix::checked_index<D>("embedding", ix::index_array<D>(indices), weight.size(0)));
}

/// For `labels` [...], the tensor [..., num_classes] that is 1 at each label and otherwise 0: `one_hot<float>(y, 10)`.
/// A label out of range throws.
template <Element T = std::int64_t, TensorLike I>
Tensor<T, detail::DeviceOf<I>> one_hot(const I& labels, std::int64_t num_classes) {
  namespace ix = detail::indexing;
  using D = detail::DeviceOf<I>;
  if (num_classes < 1) detail::fail("one_hot", "num_classes must be positive, got ", num_classes);
  const auto valid = detail::wrap<std::int64_t, D>(
      ix::checked<D>(ix::index_array<D>(labels), {.op = "one_hot", .noun = "label", .low = 0, .high = num_classes}));
  return cast<T>(valid.unsqueeze(-1) == arange<std::int64_t>(num_classes, valid.device()));
}

}  // namespace samegrad
