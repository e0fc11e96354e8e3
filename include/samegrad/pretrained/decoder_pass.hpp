// What the families of decoders share: the table of tokens, and one pass's view of its sequences.
#pragma once

#include <cstdint>
#include <optional>

#include "samegrad/nn/kv_cache.hpp"
#include "samegrad/pretrained/weight_source.hpp"
#include "samegrad/tensor/recompute.hpp"

namespace samegrad::detail {

/// An embedding whose matrix may be packed, and may serve as the output layer too.
template <class P, class D>
struct TokenTable final {
  nn::Linear<P, D> matrix;
  EmbeddingOptions options;

  Activation<P, D> forward(const Tensor<std::int64_t, D>& tokens) const {
    if (!matrix.packed.defined()) return cast<Compute<P>>(embedding(tokens, matrix.weight, options));
    using W = Wide<Compute<P>>;
    const Array valid = indexing::checked_index<D>("embedding", array_of(tokens), matrix.out_features);
    return cast<Compute<P>>(wrap<W, D>(unpacked_rows<W, D>(layout_of(matrix), array_of(matrix.packed), valid)));
  }

  std::string extra_repr() const { return text(matrix.out_features, ", ", matrix.in_features); }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(Inventory& out) const { matrix.samegrad_collect(out); }
};

template <class P, class D>
struct DecoderPass {
  using Value = Activation<P, D>;

  Tensor<std::int64_t, D> positions;
  nn::KvCache<P, D>* cache;
  bool training;
  bool recomputes;
  Tensor<Wide<Compute<P>>, D> angles = {};
  Index layer = 0;

  /// [batch, length, heads * width] as [batch, heads, length, width].
  static Value split_heads(const Value& x, Index width) {
    return x.reshape({x.size(0), x.size(1), x.size(2) / width, width}).transpose(1, 2);
  }

  /// The heads are joined again.
  Value attend(const Value& q, const Value& k, const Value& v, Index window, double dropout_p,
               std::optional<double> scale) const {
    const CausalAttentionOptions<D> options{positions, false, window, training ? dropout_p : 0, scale};
    const Value mixed = cache != nullptr ? cache->attend(layer, q, k, v, options) : causal_attention(q, k, v, options);
    return mixed.transpose(1, 2).flatten(2);
  }

  template <class Block>
  Value through(const std::vector<Block>& blocks, Value x) {
    for (const Block& block : blocks) {
      const auto run = [&block, pass = *this](const Value& input) { return block(input, pass); };
      x = recomputes ? recompute(run, x) : run(x);
      ++layer;
    }
    return x;
  }
};

}  // namespace samegrad::detail
