// BERT, RoBERTa and XLM-RoBERTa, with heads that classify a text or embed it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/ops/cumsum.hpp"
#include "samegrad/ops/mask.hpp"
#include "samegrad/ops/reduce_extremes.hpp"
#include "samegrad/ops/reduce_sum.hpp"
#include "samegrad/ops/vectors.hpp"
#include "samegrad/pretrained/encoder_stack.hpp"

namespace samegrad {
namespace models {

/// Each has the shape of the tokens, [batch, length].
template <class D = Cpu>
struct EncoderOptions {
  /// 0 for padding. Without it, the positions that hold the model's `pad_token_id` are.
  Tensor<std::int64_t, D> attention_mask = {};
  Tensor<std::int64_t, D> token_type_ids = {};
};

}  // namespace models

namespace detail {

template <class P, class D>
struct Bert final {
  using Tokens = Tensor<std::int64_t, D>;

  bool is_roberta;
  EncoderConfig config;
  Index padding;
  nn::Embedding<P, D> words;
  nn::Embedding<P, D> places;
  nn::Embedding<P, D> types;
  nn::LayerNorm<P, D> norm;
  EncoderStack<P, D> encoder;
  std::optional<nn::Linear<P, D>> pooler;
  nn::Mode mode;

  Bert(WeightSource<P, D>& from, const Settings& given, bool recomputes)
      : is_roberta(open(from.files)),
        config(given, false),
        padding(given["pad_token_id"].integer(is_roberta ? 1 : 0)),
        words(from.embedding("embeddings.word_embeddings", given["vocab_size"].size(), config.width, {padding})),
        places(from.embedding("embeddings.position_embeddings", given["max_position_embeddings"].size(512),
                              config.width, {is_roberta ? std::optional(padding) : std::nullopt})),
        types(from.embedding("embeddings.token_type_embeddings", given["type_vocab_size"].size(2), config.width)),
        norm(from.layer_norm("embeddings.LayerNorm", config.width, config.eps)),
        encoder(from, config, recomputes) {}

  /// RoBERTa's positions start after its padding token.
  Index context() const { return places.weight.size(0) - (is_roberta ? padding + 1 : 0); }

  /// Throws unless the inputs fit each other and the model.
  Tensor<bool, D> visible(const Tokens& tokens, const models::EncoderOptions<D>& options) const {
    if (tokens.dim() != 2 || tokens.size(1) < 1 || tokens.size(1) > context()) {
      fail("Encoder", "the tokens must be [batch, length] with a length from 1 to ", context(), ", got ",
           tokens.shape());
    }
    check_optional("Encoder", "attention_mask", array_or_none(options.attention_mask), tokens.shape());
    check_optional("Encoder", "token_type_ids", array_or_none(options.token_type_ids), tokens.shape());
    return options.attention_mask.defined() ? Tensor<bool, D>(options.attention_mask != 0)
                                            : Tensor<bool, D>(tokens != padding);
  }

  Activation<P, D> forward(const Tokens& tokens, const models::EncoderOptions<D>& options) const {
    const Tensor<bool, D> shown = visible(tokens, options);
    Tokens positions = arange<std::int64_t>(tokens.size(1), tokens.device());
    if (is_roberta) {
      const Tensor<bool, D> counts = tokens != padding;
      positions = where(counts, cumsum(counts, 1) + padding, padding);
    }
    const Activation<P, D> kinds =
        options.token_type_ids.defined() ? types(options.token_type_ids) : cast<Compute<P>>(types.weight[0]);
    const Activation<P, D> typed = words(tokens) + kinds;
    const Activation<P, D> x = dropout(norm(typed + places(positions)), config.hidden_dropout, mode.training);
    return encoder(x, shown.unsqueeze(1).unsqueeze(1), mode.training);
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(Inventory& out) const {
    collect_members(out,
                    "embeddings.word_embeddings, embeddings.position_embeddings, embeddings.token_type_embeddings, "
                    "embeddings.LayerNorm, encoder, pooler.dense, mode",
                    std::tie(words, places, types, norm, encoder, pooler, mode));
  }

 private:
  static bool open(ModelFiles& files) {
    const Settings field = files.config()["model_type"];
    const auto family = field.as<std::string>();
    if (family != "bert" && family != "roberta" && family != "xlm-roberta") {
      field.fail("is ", in_quotes(family), ", and this class reads bert, roberta and xlm-roberta");
    }
    files.open_weights(family == "bert" ? "bert." : "roberta.");
    return family != "bert";
  }
};

inline void name_architecture(ModelFiles& files, const char* task) {
  const Json& family = files.origin.config["model_type"];
  files.origin.config["architectures"] = {text(family == "bert"      ? "Bert"
                                               : family == "roberta" ? "Roberta"
                                                                     : "XLMRoberta",
                                               task)};
}

/// How sentence-transformers' `modules.json` says to make one vector of a text.
struct SentencePooling {
  enum class Kind : std::uint8_t { mean, cls, max };

  SG_DETAIL_OUTLINE explicit SentencePooling(ModelFiles& files) {
    const std::filesystem::path path = files.folder / "modules.json";
    if (!is_file(path)) return;
    const std::string& source = files.origin.files["modules.json"] = read_text_file(files.op, path);
    if (const std::string problem = json_problem(source); !problem.empty())
      InputFile(files.op, path).refuse("JSON", problem);
    const Json tree = Json::parse(source);
    for (const Settings& step : Settings(files.op, path, tree).items()) {
      const auto type = step["type"].as<std::string>();
      if (type.ends_with(".Transformer")) {
        step["path"].require("");
      } else if (type.ends_with(".Pooling")) {
        step["path"].require("1_Pooling");
        read_kind(files);
      } else if (type.ends_with(".Normalize")) {
        normalizes = true;
      } else {
        step["type"].unsupported();
      }
    }
    files.keep_json("sentence_bert_config.json");
  }

  Kind kind = Kind::mean;
  bool normalizes = false;

 private:
  void read_kind(ModelFiles& files) {
    const Json tree = files.keep_json("1_Pooling/config.json");
    const Settings config(files.op, files.folder / "1_Pooling/config.json", tree);
    std::string chosen = config["pooling_mode"].string("");
    for (auto item = tree.begin(); item != tree.end(); ++item) {
      if (item.key().starts_with("pooling_mode_") && *item == true) chosen += item.key().substr(13);
    }
    if (chosen == "cls" || chosen == "cls_token") {
      kind = Kind::cls;
    } else if (chosen == "max" || chosen == "max_tokens") {
      kind = Kind::max;
    } else if (chosen != "mean" && chosen != "mean_tokens") {
      config.fail("must choose one pooling_mode of mean, cls and max, got ", in_quotes(chosen));
    }
  }
};

}  // namespace detail

namespace models {

/// Maps tokens [batch, length] to one vector for each text, pooled as the folder's `modules.json` says, or by the mean.
template <class P, class D>
class SentenceEncoder final {
 public:
  using Tokens = Tensor<std::int64_t, D>;
  using Options = EncoderOptions<D>;

  /// From a folder, or a name in the hub's local cache. The model is in evaluation mode.
  static SentenceEncoder from_pretrained(const std::filesystem::path& folder, const PretrainedOptions& options = {}) {
    detail::ModelFiles files("SentenceEncoder::from_pretrained", folder);
    if (options.num_labels) detail::fail(files.op, "num_labels is for classifiers");
    detail::WeightSource<P, D> from(files, options);
    return {from, options};
  }

  void save_pretrained(const std::filesystem::path& folder) const { detail::save_model(*this, origin_, folder); }
  /// The most tokens in a row.
  std::int64_t context() const { return base_.context(); }

  /// A vector for each token.
  Activation<P, D> features(const Tokens& tokens, const Options& options = {}) const { return base_(tokens, options); }

  Activation<P, D> forward(const Tokens& tokens, const Options& options = {}) const {
    using Kind = detail::SentencePooling::Kind;
    const Activation<P, D> all = features(tokens, options);
    const Tensor<bool, D> shown = base_.visible(tokens, options).unsqueeze(2);
    Activation<P, D> pooled = all.select(1, 0);
    if (pooling_.kind == Kind::max) pooled = amax(where(shown, all, -6e4), 1);
    if (pooling_.kind == Kind::mean) {
      const Activation<P, D> shares = cast<Compute<P>>(shown);
      pooled = sum(Activation<P, D>(all * shares), 1) / clamp_min(sum(shares, 1), 1);
    }
    return pooling_.normalizes ? normalize(pooled) : pooled;
  }
  Activation<P, D> operator()(const Tokens& tokens, const Options& options) const {
    return detail::call_forward(*this, tokens, options);
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(detail::Inventory& out) const { base_.samegrad_collect(out); }
  detail::AdapterHints samegrad_adapter_hints() const { return {origin_.name, "FEATURE_EXTRACTION", {}}; }

 private:
  SentenceEncoder(detail::WeightSource<P, D>& from, const PretrainedOptions& options)
      : pooling_(from.files), base_(from, from.files.config(), options.recompute) {
    const std::int64_t width = base_.config.width;
    if (from.files.has("pooler.dense.weight")) base_.pooler = from.linear("pooler.dense", width, width, true);
    from.files.finish({"cls.", "lm_head.", "classifier.", "embeddings.position_ids"});
    detail::name_architecture(from.files, "Model");
    origin_ = std::move(from.files.origin);
    eval();
  }

  detail::SentencePooling pooling_;
  detail::Bert<P, D> base_;
  detail::Origin origin_;
};

/// Maps tokens [batch, length] to logits [batch, classes].
template <class P, class D>
class SequenceClassifier final {
 public:
  using Tokens = Tensor<std::int64_t, D>;
  using Options = EncoderOptions<D>;

  /// From a folder, or a name in the hub's local cache. The model is in evaluation mode.
  static SequenceClassifier from_pretrained(const std::filesystem::path& folder,
                                            const PretrainedOptions& options = {}) {
    detail::ModelFiles files("SequenceClassifier::from_pretrained", folder);
    detail::WeightSource<P, D> from(files, options);
    return {from, options};
  }

  void save_pretrained(const std::filesystem::path& folder) const { detail::save_model(*this, origin_, folder); }
  /// The most tokens in a row.
  std::int64_t context() const { return base_.context(); }
  const std::vector<std::string>& labels() const { return labels_.names; }

  /// A vector for each token.
  Activation<P, D> features(const Tokens& tokens, const Options& options = {}) const { return base_(tokens, options); }

  Activation<P, D> forward(const Tokens& tokens, const Options& options = {}) const {
    const auto dropped = [&](const Activation<P, D>& x) { return dropout(x, dropout_p_, base_.mode.training); };
    const Activation<P, D> first = features(tokens, options).select(1, 0);
    return classifier_(dropped(tanh(dense_ ? (*dense_)(dropped(first)) : (*base_.pooler)(first))));
  }
  Activation<P, D> operator()(const Tokens& tokens, const Options& options) const {
    return detail::call_forward(*this, tokens, options);
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(detail::Inventory& out) const {
    detail::collect_members(
        out, base_.is_roberta ? "roberta, classifier.dense, classifier.out_proj" : "bert, none, classifier",
        std::tie(base_, dense_, classifier_));
  }
  detail::AdapterHints samegrad_adapter_hints() const {
    return {
        origin_.name, "SEQ_CLS",
        has_new_pooler_ ? std::vector<std::string>{"classifier", "pooler"} : std::vector<std::string>{"classifier"}};
  }

 private:
  SequenceClassifier(detail::WeightSource<P, D>& from, const PretrainedOptions& options)
      : base_(from, from.files.config(), options.recompute),
        labels_(from.files, head_name(), options.num_labels),
        dropout_p_(from.files.config()["classifier_dropout"].probability(base_.config.hidden_dropout)),
        classifier_(from.head(labels_.are_stored)
                        .linear(head_name(), base_.config.width, std::ssize(labels_.names), true, {.is_head = true})) {
    const std::int64_t width = base_.config.width;
    const char* name = base_.is_roberta ? "classifier.dense" : "pooler.dense";
    const bool stored = !options.num_labels || from.files.has(detail::text(name, ".weight"));
    has_new_pooler_ = !base_.is_roberta && !stored;
    const bool is_head = base_.is_roberta || !stored;
    (base_.is_roberta ? dense_ : base_.pooler) =
        (is_head ? from.head(stored) : from).linear(name, width, width, true, {.is_head = is_head});
    from.files.finish({"cls.", "lm_head.", "pooler.", "classifier.", "embeddings.position_ids"});
    detail::name_architecture(from.files, "ForSequenceClassification");
    origin_ = std::move(from.files.origin);
    eval();
  }

  const char* head_name() const { return base_.is_roberta ? "classifier.out_proj" : "classifier"; }

  detail::Bert<P, D> base_;
  detail::Labels labels_;
  double dropout_p_;
  nn::Linear<P, D> classifier_;
  std::optional<nn::Linear<P, D>> dense_;
  bool has_new_pooler_ = false;
  detail::Origin origin_;
};

}  // namespace models
}  // namespace samegrad
