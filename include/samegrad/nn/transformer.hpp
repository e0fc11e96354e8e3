// The encoder of the Transformer (Vaswani and others, 2017), with PyTorch's keys.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "samegrad/expr/activations.hpp"
#include "samegrad/nn/attention.hpp"
#include "samegrad/nn/layer_norm.hpp"

namespace samegrad::nn {

enum class TransformerActivation : std::uint8_t { relu, gelu };

struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  TransformerActivation activation = TransformerActivation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;  ///< as for `MultiheadAttention`
  /// Normalises each branch's input, and not its sum with the residual.
  bool norm_first = false;
  bool bias = true;
};

/// Self-attention and then two linear layers, each with a residual connection. Keeps the shape of its input.
template <class P, class D>
class TransformerEncoderLayer final {
  using Value = Activation<P, D>;
  using Mask = detail::LayerMask<detail::Wide<Compute<P>>, D>;

 public:
  /// See `MultiheadAttention::CallOptions`.
  struct CallOptions {
    Mask src_mask = {};
    Mask src_key_padding_mask = {};
    bool is_causal = false;
  };

  MultiheadAttention<P, D> self_attn;
  Linear<P, D> linear1;
  Linear<P, D> linear2;
  LayerNorm<P, D> norm1;
  LayerNorm<P, D> norm2;
  TransformerEncoderLayerOptions options;
  Mode mode;
  SG_MODULE(self_attn, linear1, linear2, norm1, norm2, options, mode)

  TransformerEncoderLayer(detail::Count d_model, detail::Count nhead, const TransformerEncoderLayerOptions& chosen = {})
      : self_attn(d_model, nhead,
                  MultiheadAttentionOptions{
                      .dropout = chosen.dropout, .bias = chosen.bias, .batch_first = chosen.batch_first}),
        linear1(d_model, chosen.dim_feedforward, LinearOptions{chosen.bias}),
        linear2(chosen.dim_feedforward, d_model, LinearOptions{chosen.bias}),
        norm1(d_model.value, LayerNormOptions{.eps = chosen.layer_norm_eps, .bias = chosen.bias}),
        norm2(norm1),
        options(chosen) {}

  Value forward(const Value& src, const CallOptions& call = {}) const {
    if (options.norm_first) {
      const Value x = src + attend(norm1(src), call);
      return x + feed_forward(norm2(x));
    }
    const Value x = norm1(src + attend(src, call));
    return norm2(x + feed_forward(x));
  }
  Value operator()(const Value& src, const CallOptions& call) const { return detail::call_forward(*this, src, call); }

 private:
  Value drop(const Value& x) const { return dropout(x, options.dropout, mode.training); }

  Value attend(const Value& x, const CallOptions& call) const {
    return drop(self_attn(x, x, x,
                          {.key_padding_mask = call.src_key_padding_mask,
                           .need_weights = false,
                           .attn_mask = call.src_mask,
                           .is_causal = call.is_causal})
                    .first);
  }

  Value feed_forward(const Value& x) const {
    const Value hidden =
        options.activation == TransformerActivation::gelu ? Value(gelu(linear1(x))) : Value(relu(linear1(x)));
    return drop(linear2(drop(hidden)));
  }
};

/// Copies of one layer, in sequence, and perhaps a last normalisation. As in PyTorch, they all start with its weights.
template <class P, class D>
struct TransformerEncoder final {
  using CallOptions = typename TransformerEncoderLayer<P, D>::CallOptions;

  std::vector<TransformerEncoderLayer<P, D>> layers;
  std::optional<LayerNorm<P, D>> norm;
  SG_MODULE(layers, norm)

  TransformerEncoder(const TransformerEncoderLayer<P, D>& layer, detail::Count num_layers,
                     std::optional<LayerNorm<P, D>> last_norm = std::nullopt)
      : norm(std::move(last_norm)) {
    if (num_layers.value < 1) detail::fail("TransformerEncoder", "num_layers must be positive, got ", num_layers.value);
    for (std::int64_t i = 0; i < num_layers.value; ++i) layers.push_back(layer);
  }

  Activation<P, D> forward(Activation<P, D> x, const CallOptions& call = {}) const {
    for (const auto& layer : layers) x = layer(x, call);
    return norm ? norm->forward(x) : x;
  }
  Activation<P, D> operator()(const Activation<P, D>& x, const CallOptions& call) const {
    return detail::call_forward(*this, x, call);
  }
};

}  // namespace samegrad::nn
