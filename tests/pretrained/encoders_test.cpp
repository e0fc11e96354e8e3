#include "pretrained/folders.hpp"

namespace test::encoders_test {

using namespace pretrained;  // NOLINT(google-build-using-namespace)
using pretrained::close;
using Classifier = sg::models::SequenceClassifier<float, Device>;
using Embedder = sg::models::SentenceEncoder<float, Device>;

TEST_CASE("BERT and RoBERTa classify as in transformers, and save themselves") {
  for (const char* name : {"bert", "roberta"}) {
    const Expected wanted(name);
    const Folder folder;
    Classifier::from_pretrained(folder_of(name)).save_pretrained(folder.path());
    const Classifier model = Classifier::from_pretrained(folder.path());
    check_close(model(wanted.ids("input_ids"), {wanted.ids("attention_mask"), wanted.ids("token_type_ids")}),
                wanted["logits"], close);
    check_close(model(wanted.ids("input_ids"), {.token_type_ids = wanted.ids("token_type_ids")}), wanted["logits"],
                close);
    CHECK(model.labels().size() == 3);
    CHECK_ERROR(model(sg::ones<std::int64_t>({1, 17}, Device{})), "length from 1 to");
  }
  CHECK_ERROR(Classifier::from_pretrained(Changed("bert", {{"position_embedding_type", "relative_key"}}).path()),
              "position_embedding_type");
}

TEST_CASE("a text's vector is pooled as modules.json says") {
  const Expected wanted("roberta");
  const Tensor<float> features = wanted["features"][1].narrow(0, 0, 7);
  const Changed folder("roberta", Json::object());
  const auto embed = [&] { return Embedder::from_pretrained(folder.path())(wanted.ids("input_ids"))[1].clone(); };
  check_close(embed(), mean(features, 0), close);
  folder.write("modules.json", R"([{"type": "models.Pooling", "path": "1_Pooling"}, {"type": "models.Normalize"}])");
  folder.write("1_Pooling/config.json", R"({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false})");
  check_close(embed(), normalize(features)[0], close);
  folder.write("1_Pooling/config.json", R"({"pooling_mode": "max"})");
  check_close(embed(), normalize(amax(features, 0).unsqueeze(0))[0], close);
  folder.write("modules.json", R"([{"type": "models.Dense"}])");
  CHECK_ERROR(embed(), "modules.json", "Dense");
}

TEST_CASE("a new head is drawn only when it is asked for, and goes with the adapter") {
  const Folder folder;
  Embedder::from_pretrained(folder_of("bert")).save_pretrained(folder / "base");
  CHECK_ERROR(Classifier::from_pretrained(folder / "base"), "no classifier", "num_labels");
  const auto load = [&] {
    return Classifier::from_pretrained(folder / "base", {.weights = sg::Weights::int8, .num_labels = 5});
  };
  Classifier first = load();
  Classifier second = load();
  sg::lora::attach(first);
  CHECK(first.parameters()
            .filter([](const std::string& key, const auto& weight) {
              return key.starts_with("classifier") && weight.requires_grad();
            })
            .size() == 2);
  sg::lora::save(folder / "adapter", first);
  sg::lora::load(folder / "adapter", second);
  const Tokens tokens = Expected("bert").ids("input_ids");
  CHECK(first(tokens).shape() == sg::Shape{2, 5});
  check_equal(second(tokens), first(tokens));
}

TEST_CASE("ViT classifies as in transformers, and saves the keys that it read") {
  const Expected wanted("vit");
  const auto model = sg::models::ImageClassifier<float, Device>::from_pretrained(folder_of("vit"));
  check_close(model(wanted["pixel_values"]), wanted["logits"], close);
  check_close(model.features(wanted["pixel_values"]), wanted["features"], close);
  CHECK_ERROR(model(wanted["pixel_values"].narrow(2, 0, 4)), "[2, 2, 6, 6]");
  const Folder folder;
  model.save_pretrained(folder.path());
  CHECK(sg::detail::sorted_keys(sg::io::load(folder / "model.safetensors")) ==
        sg::detail::sorted_keys(sg::io::load(folder_of("vit") / "model.safetensors")));
}

}  // namespace test::encoders_test
