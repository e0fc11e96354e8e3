// The vision transformer, with a head that classifies an image.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/ops/join.hpp"
#include "samegrad/pretrained/encoder_stack.hpp"

namespace samegrad {
namespace detail {

/// The files of ViT keep the names that its layers had before transformers 5.
template <bool to_stored>
std::string vit_name(std::string key) {
  for (const auto& [stored, current] : {std::pair<std::string_view, std::string_view>{"encoder.layer.", "layers."},
                                        {"attention.attention.query", "attention.q_proj"},
                                        {"attention.attention.key", "attention.k_proj"},
                                        {"attention.attention.value", "attention.v_proj"},
                                        {"attention.output.dense", "attention.o_proj"},
                                        {"intermediate.dense", "mlp.fc1"},
                                        {"output.dense", "mlp.fc2"}}) {
    const std::string_view from = to_stored ? current : stored;
    if (const std::size_t at = key.find(from); at != std::string::npos)
      key.replace(at, from.size(), to_stored ? stored : current);
  }
  return key;
}

template <class P, class D>
struct Vit final {
  EncoderConfig config;
  std::array<Index, 2> image;
  std::array<Index, 2> patch;
  nn::Parameter<P, D> cls_token;
  nn::Parameter<P, D> places;
  nn::Parameter<P, D> filters;
  nn::Parameter<P, D> bias;
  EncoderStack<P, D> encoder;
  nn::LayerNorm<P, D> norm;
  nn::Mode mode;

  Vit(WeightSource<P, D>& from, const Settings& given, bool recomputes)
      : config(given, true),
        image(size_of(given["image_size"], 224)),
        patch(size_of(given["patch_size"], 16)),
        cls_token(from.parameter("embeddings.cls_token", {1, 1, config.width})),
        places(from.parameter("embeddings.position_embeddings", {1, 1 + across(0) * across(1), config.width})),
        filters(from.parameter("embeddings.patch_embeddings.projection.weight",
                               {config.width, given["num_channels"].size(3), patch[0], patch[1]})),
        bias(from.parameter("embeddings.patch_embeddings.projection.bias", {config.width})),
        encoder(from, config, recomputes),
        norm(from.layer_norm("layernorm", config.width, config.eps)) {}

  Activation<P, D> forward(const Activation<P, D>& images) const {
    using T = Compute<P>;
    const Shape wanted{images.dim() > 0 ? images.size(0) : 0, filters.size(1), image[0], image[1]};
    if (images.shape() != wanted) fail("ImageClassifier", "the images must be ", wanted, ", got ", images.shape());
    const Activation<P, D> patches = images.narrow(2, 0, across(0) * patch[0])
                                         .narrow(3, 0, across(1) * patch[1])
                                         .reshape({wanted[0], wanted[1], across(0), patch[0], across(1), patch[1]})
                                         .permute({0, 2, 4, 1, 3, 5})
                                         .reshape({wanted[0], across(0) * across(1), wanted[1] * patch[0] * patch[1]});
    const Activation<P, D> tokens = linear(patches, cast<T>(filters).flatten(1), cast<T>(bias));
    const Activation<P, D> first = cast<T>(cls_token).expand({wanted[0], 1, config.width});
    const Activation<P, D> all = cat({first, tokens}, 1);
    return norm(encoder(dropout(all + cast<T>(places), config.hidden_dropout, mode.training), Tensor<bool, D>{},
                        mode.training));
  }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(Inventory& out) const {
    collect_members(
        out,
        "embeddings.cls_token, embeddings.position_embeddings, embeddings.patch_embeddings.projection.weight, "
        "embeddings.patch_embeddings.projection.bias, layers, layernorm, mode",
        std::tie(cls_token, places, filters, bias, encoder.layer, norm, mode));
  }

 private:
  Index across(std::size_t dim) const { return image[dim] / patch[dim]; }

  static std::array<Index, 2> size_of(const Settings& field, Index usual) {
    if (!field.json().is_array()) return {field.size(usual), field.size(usual)};
    if (field.json().size() != 2) field.wrong("one number, or a height and a width");
    return {field.items()[0].size(), field.items()[1].size()};
  }
};

}  // namespace detail

namespace models {

/// ViT. Maps normalised images [batch, channels, height, width], of the configuration's size, to logits [batch,
/// classes].
template <class P, class D>
class ImageClassifier final {
 public:
  /// From a folder, or a name in the hub's local cache. The model is in evaluation mode.
  static ImageClassifier from_pretrained(const std::filesystem::path& folder, const PretrainedOptions& options = {}) {
    detail::ModelFiles files("ImageClassifier::from_pretrained", folder);
    const detail::Settings family = files.config()["model_type"];
    if (family.as<std::string>() != "vit")
      family.fail("is ", detail::in_quotes(family.as<std::string>()), ", and this class reads vit");
    files.open_weights("vit.", detail::vit_name<false>);
    files.origin.stored_name = detail::vit_name<true>;
    detail::WeightSource<P, D> from(files, options);
    return {from, options};
  }

  void save_pretrained(const std::filesystem::path& folder) const { detail::save_model(*this, origin_, folder); }
  const std::vector<std::string>& labels() const { return labels_.names; }

  /// A vector for the class token, and then one for each patch.
  Activation<P, D> features(const Activation<P, D>& images) const { return base_(images); }
  Activation<P, D> forward(const Activation<P, D>& images) const { return classifier_(features(images).select(1, 0)); }

  SG_DETAIL_MODULE_INTERFACE
  void samegrad_collect(detail::Inventory& out) const {
    detail::collect_members(out, "vit, classifier", std::tie(base_, classifier_));
  }
  detail::AdapterHints samegrad_adapter_hints() const {
    return {origin_.name, "", {"classifier"}, detail::vit_name<false>};
  }

 private:
  ImageClassifier(detail::WeightSource<P, D>& from, const PretrainedOptions& options)
      : base_(from, from.files.config(), options.recompute),
        labels_(from.files, "classifier", options.num_labels),
        classifier_(from.head(labels_.are_stored)
                        .linear("classifier", base_.config.width, std::ssize(labels_.names), true, {.is_head = true})) {
    from.files.finish({"pooler.", "classifier."});
    from.files.keep_json("preprocessor_config.json");
    from.files.origin.config["architectures"] = {"ViTForImageClassification"};
    origin_ = std::move(from.files.origin);
    eval();
  }

  detail::Vit<P, D> base_;
  detail::Labels labels_;
  nn::Linear<P, D> classifier_;
  detail::Origin origin_;
};

}  // namespace models
}  // namespace samegrad
