// A trained table of vectors, looked up by integer.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/embedding.hpp"

namespace samegrad::nn {

/// Maps indices [...] to vectors [..., embedding_dim]. They start standard normal, and the padding row at 0.
template <class P, class D>
struct Embedding final {
  Parameter<P, D> weight;
  EmbeddingOptions options;
  SG_MODULE(weight, options)

  Embedding(detail::Count num_embeddings, detail::Count embedding_dim, EmbeddingOptions chosen = {})
      : weight(detail::new_parameter<P, D>("Embedding", {num_embeddings.value, embedding_dim.value})), options(chosen) {
    reset_parameters();
  }

  /// Takes a table [num_embeddings, embedding_dim], and draws nothing.
  explicit Embedding(Parameter<P, D>&& table, EmbeddingOptions chosen = {})
      : weight(std::move(table)), options(chosen) {}

  void reset_parameters() {
    const std::int64_t padding = detail::indexing::padding_row("Embedding", options, weight.size(0));
    init::normal_(weight);
    if (padding >= 0) weight.detach()[padding].zero_();
  }

  Activation<P, D> forward(const Tensor<std::int64_t, D>& indices) const {
    return cast<Compute<P>>(embedding(indices, weight, options));
  }

  std::string extra_repr() const {
    return detail::text(weight.size(0), ", ", weight.size(1),
                        options.padding_idx ? detail::text(", padding_idx=", *options.padding_idx) : "");
  }
};

}  // namespace samegrad::nn
