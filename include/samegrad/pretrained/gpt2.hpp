// GPT-2 (Radford and others, 2019), as transformers configures it.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "samegrad/pretrained/activation.hpp"
#include "samegrad/pretrained/decoder_pass.hpp"

namespace samegrad::detail::gpt2 {

struct Config {
  SG_DETAIL_OUTLINE explicit Config(const Settings& config)
      : vocab_size(config["vocab_size"].size(50257)),
        context(config["n_positions"].size(1024)),
        width(config["n_embd"].size(768)),
        inner(config["n_inner"].size(4 * width)),
        layers(config["n_layer"].size(12)),
        heads(config["n_head"].size(12)),
        eps(config["layer_norm_epsilon"].number(1e-5)),
        embedding_dropout(config["embd_pdrop"].probability(0.1)),
        attention_dropout(config["attn_pdrop"].probability(0.1)),
        residual_dropout(config["resid_pdrop"].probability(0.1)),
        activation(activation_of(config["activation_function"], "gelu_new")),
        scales(config["scale_attn_weights"].flag(true)),
        scales_by_layer(config["scale_attn_by_inverse_layer_idx"].flag(false)) {
    if (width % heads != 0) config["n_head"].wrong("a divisor of n_embd");
    config["add_cross_attention"].require(false);
    config["is_causal"].require(true);
  }

  Index vocab_size;
  Index context;
  Index width;
  Index inner;
  Index layers;
  Index heads;
  double eps;
  double embedding_dropout;
  double attention_dropout;
  double residual_dropout;
  NamedActivation activation;
  bool scales;
  bool scales_by_layer;
};

template <class P, class D>
struct Block final {
  static constexpr LinearVariant conv1d{.transposed = true, .invariant = true};

  Config config;
  nn::LayerNorm<P, D> ln_1;
  nn::Linear<P, D> c_attn;
  nn::Linear<P, D> attn_proj;
  nn::LayerNorm<P, D> ln_2;
  nn::Linear<P, D> c_fc;
  nn::Linear<P, D> mlp_proj;

  Block(WeightSource<P, D>& from, const std::string& at, const Config& c)
      : config(c),
        ln_1(from.layer_norm(at + "ln_1", c.width, c.eps)),
        c_attn(from.linear(at + "attn.c_attn", c.width, 3 * c.width, true, conv1d)),
        attn_proj(from.linear(at + "attn.c_proj", c.width, c.width, true, conv1d)),
        ln_2(from.layer_norm(at + "ln_2", c.width, c.eps)),
        c_fc(from.linear(at + "mlp.c_fc", c.width, c.inner, true, conv1d)),
        mlp_proj(from.linear(at + "mlp.c_proj", c.inner, c.width, true, conv1d)) {}

  Activation<P, D> forward(const Activation<P, D>& x, const DecoderPass<P, D>& pass) const {
    const Index head_dim = config.width / config.heads;
    const double scale = 1 / (config.scales ? std::sqrt(static_cast<double>(head_dim)) : 1) /
                         static_cast<double>(config.scales_by_layer ? pass.layer + 1 : 1);
    const auto qkv = pass.split_heads(c_attn(ln_1(x)), head_dim).chunk(3, 1);
    const Activation<P, D> seen = attn_proj(pass.attend(qkv[0], qkv[1], qkv[2], 0, config.attention_dropout, scale));
    const Activation<P, D> mixed = x + dropout(seen, config.residual_dropout, pass.training);
    return mixed +
           dropout(mlp_proj(activated(config.activation, c_fc(ln_2(mixed)))), config.residual_dropout, pass.training);
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(Inventory& out) const {
    collect_members(out, "ln_1, attn.c_attn, attn.c_proj, ln_2, mlp.c_fc, mlp.c_proj",
                    std::tie(ln_1, c_attn, attn_proj, ln_2, c_fc, mlp_proj));
  }
};

template <class P, class D>
struct Model final {
  TokenTable<P, D> wte;
  nn::Embedding<P, D> wpe;
  std::vector<Block<P, D>> h;
  nn::LayerNorm<P, D> ln_f;
  double dropout_p;
  SG_MODULE(wte, wpe, h, ln_f, dropout_p)

  Model(WeightSource<P, D>& from, const Config& c)
      : wte{from.linear("wte", c.width, c.vocab_size, false, {.invariant = true, .is_head = true}), {}},
        wpe(from.embedding("wpe", c.context, c.width)),
        ln_f(from.layer_norm("ln_f", c.width, c.eps)),
        dropout_p(c.embedding_dropout) {
    for (Index i = 0; i < c.layers; ++i) h.emplace_back(from, text("h.", i, "."), c);
  }

  Activation<P, D> forward(const Tensor<std::int64_t, D>& tokens, DecoderPass<P, D> pass) const {
    const BoundsRule rule{.op = "CausalLm", .noun = "position", .low = -1, .high = wpe.weight.size(0)};
    const auto positions = wrap<std::int64_t, D>(indexing::checked<D>(array_of(pass.positions), rule));
    const Activation<P, D> places = wpe(clamp_min(positions, 0));
    return ln_f(pass.through(h, dropout(wte(tokens) + places, dropout_p, pass.training)));
  }
};

}  // namespace samegrad::detail::gpt2
