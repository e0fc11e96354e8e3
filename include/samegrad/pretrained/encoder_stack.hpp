// The layers of BERT (Devlin and others, 2019) and of ViT (Dosovitskiy and others, 2021), which normalises first.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "samegrad/ops/attention.hpp"
#include "samegrad/pretrained/activation.hpp"
#include "samegrad/pretrained/weight_source.hpp"
#include "samegrad/tensor/recompute.hpp"

namespace samegrad::detail {

struct EncoderConfig {
  SG_DETAIL_OUTLINE EncoderConfig(const Settings& config, bool vit)
      : is_vit(vit),
        width(config["hidden_size"].size(768)),
        inner(config["intermediate_size"].size(3072)),
        layers(config["num_hidden_layers"].size(12)),
        heads(config["num_attention_heads"].size(12)),
        eps(config["layer_norm_eps"].number(1e-12)),
        hidden_dropout(config["hidden_dropout_prob"].probability(vit ? 0 : 0.1)),
        attention_dropout(config["attention_probs_dropout_prob"].probability(vit ? 0 : 0.1)),
        activation(activation_of(config["hidden_act"], "gelu")),
        qkv_bias(!vit || config["qkv_bias"].flag(true)) {
    if (width % heads != 0) config["num_attention_heads"].wrong("a divisor of hidden_size");
    config["head_dim"].require(width / heads);
    config["position_embedding_type"].require("absolute");
    for (const char* field : {"is_decoder", "add_cross_attention", "is_causal"}) config[field].require(false);
  }

  bool is_vit;
  Index width;
  Index inner;
  Index layers;
  Index heads;
  double eps;
  double hidden_dropout;
  double attention_dropout;
  NamedActivation activation;
  bool qkv_bias;
};

template <class P, class D>
struct EncoderLayer final {
  using Value = Activation<P, D>;

  EncoderConfig config;
  nn::Linear<P, D> query;
  nn::Linear<P, D> key;
  nn::Linear<P, D> value;
  nn::Linear<P, D> projection;
  nn::LayerNorm<P, D> attention_norm;
  nn::Linear<P, D> up;
  nn::Linear<P, D> down;
  nn::LayerNorm<P, D> mlp_norm;

  /// `names` are those of the members, in order.
  EncoderLayer(WeightSource<P, D>& from, const std::string& at, const EncoderConfig& c, std::string_view names)
      : config(c),
        query(from.linear(text(at, take_name(names)), c.width, c.width, c.qkv_bias)),
        key(from.linear(text(at, take_name(names)), c.width, c.width, c.qkv_bias)),
        value(from.linear(text(at, take_name(names)), c.width, c.width, c.qkv_bias)),
        projection(from.linear(text(at, take_name(names)), c.width, c.width, true)),
        attention_norm(from.layer_norm(text(at, take_name(names)), c.width, c.eps)),
        up(from.linear(text(at, take_name(names)), c.width, c.inner, true)),
        down(from.linear(text(at, take_name(names)), c.inner, c.width, true)),
        mlp_norm(from.layer_norm(text(at, take_name(names)), c.width, c.eps)) {}

  static const char* keys(const EncoderConfig& c) {
    return c.is_vit ? "attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj, layernorm_before, "
                      "mlp.fc1, mlp.fc2, layernorm_after"
                    : "attention.self.query, attention.self.key, attention.self.value, attention.output.dense, "
                      "attention.output.LayerNorm, intermediate.dense, output.dense, output.LayerNorm";
  }

  /// `visible` is absent, or [batch, 1, 1, length].
  Value forward(const Value& x, const Tensor<bool, D>& visible, bool training) const {
    const auto residual = [&](const Value& in, const nn::LayerNorm<P, D>& norm, const auto& branch) -> Value {
      const Value out = in + dropout(branch(config.is_vit ? norm(in) : in), config.hidden_dropout, training);
      return config.is_vit ? out : norm(out);
    };
    const Value mixed = residual(x, attention_norm, [&](const Value& in) {
      const auto heads = [&](const nn::Linear<P, D>& layer) {
        return layer(in).reshape({in.size(0), in.size(1), config.heads, config.width / config.heads}).transpose(1, 2);
      };
      const Value q = heads(query);
      const Value k = heads(key);
      const Value v = heads(value);
      return projection(attend(q, k, v, {visible, {}}, {.dropout_p = training ? config.attention_dropout : 0})
                            .transpose(1, 2)
                            .flatten(2));
    });
    return residual(mixed, mlp_norm, [&](const Value& in) { return down(activated(config.activation, up(in))); });
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(Inventory& out) const {
    collect_members(out, keys(config), std::tie(query, key, value, projection, attention_norm, up, down, mlp_norm));
  }
};

template <class P, class D>
struct EncoderStack final {
  std::vector<EncoderLayer<P, D>> layer;
  bool recomputes;
  SG_MODULE(layer, recomputes)

  EncoderStack(WeightSource<P, D>& from, const EncoderConfig& c, bool saves_memory) : recomputes(saves_memory) {
    for (Index i = 0; i < c.layers; ++i)
      layer.emplace_back(from, text(c.is_vit ? "layers." : "encoder.layer.", i, "."), c, EncoderLayer<P, D>::keys(c));
  }

  Activation<P, D> forward(Activation<P, D> x, const Tensor<bool, D>& visible, bool training) const {
    for (const EncoderLayer<P, D>& one : layer) {
      const auto run = [&one, visible, training](const Activation<P, D>& input) {
        return one(input, visible, training);
      };
      x = recomputes ? recompute(run, x) : run(x);
    }
    return x;
  }
};

/// A classifier's classes, and whether its files have a head for them.
struct Labels {
  SG_DETAIL_OUTLINE Labels(ModelFiles& files, const std::string& head, std::optional<Index> wanted) {
    const Shape stored = files.shape_of(head + ".weight");
    if (wanted && (*wanted < 1 || *wanted > 1'000'000))
      fail(files.op, "num_labels must be from 1 to 1,000,000, got ", *wanted);
    if (!wanted && stored.rank() != 2)
      fail(files.op, files.folder.string(), ": it has no classifier; give .num_labels to draw a new one");
    are_stored = stored.rank() == 2 && stored[0] == wanted.value_or(stored[0]);
    Json by_id = Json::object();
    Json by_name = Json::object();
    for (Index i = 0; i < (are_stored ? stored[0] : *wanted); ++i) {
      const std::string usual = text("LABEL_", i);
      names.push_back(are_stored ? files.config()["id2label"][text(i).c_str()].string(usual) : usual);
      by_id[text(i)] = names.back();
      by_name[names.back()] = i;
    }
    files.origin.config.update({{"id2label", by_id}, {"label2id", by_name}});
    files.origin.config.erase("num_labels");
  }

  std::vector<std::string> names;
  bool are_stored;
};

}  // namespace samegrad::detail
