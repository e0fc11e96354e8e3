#include "pretrained/folders.hpp"

namespace test::lora_test {

using namespace pretrained;  // NOLINT(google-build-using-namespace)
using pretrained::close;

Lm llama(sg::Weights format = sg::Weights::float32) {
  return Lm::from_pretrained(folder_of("llama"), {.weights = format});
}

TEST_CASE("PEFT's adapter gives PEFT's logits and gradients, saved again and merged too") {
  const Expected wanted("adapter");
  const Folder folder;
  Lm first = llama();
  sg::lora::load(folder_of("adapter"), first);
  sg::lora::save(folder.path(), first);
  CHECK(sg::detail::sorted_keys(sg::io::load(folder / "adapter_model.safetensors")) ==
        sg::detail::sorted_keys(sg::io::load(folder_of("adapter") / "adapter_model.safetensors")));
  CHECK_ERROR(first.save_pretrained(folder.path()), "lora::merge");

  // The fixture's weights are exact in bf16.
  for (const sg::Weights format : {sg::Weights::float32, sg::Weights::bf16}) {
    Lm lm = llama(format);
    sg::lora::load(folder.path(), lm);
    check_close(lm(wanted.ids("tokens")), wanted["logits"], close);
    lm.loss(wanted.ids("tokens"), wanted.ids("labels")).backward();
    check_gradients_of(lm, wanted.state.subset("grad.base_model.model.").renamed([](std::string key) {
      return key.erase(key.find("default."), 8);
    }),
                       "");
    sg::lora::merge(lm);
    check_close(lm(wanted.ids("tokens")), wanted["logits"], close);
    CHECK_ERROR(sg::lora::merge(lm), "no adapters");
  }
}

struct Own {
  sg::nn::Linear<float, Device> first{3, 4};
  sg::nn::Sequential<float, Device> rest{sg::nn::LayerNorm<float, Device>{4}, sg::nn::Linear<float, Device>{4, 2}};
  SG_MODULE(first, rest)

  Tensor<float> forward(const Tensor<float>& x) const { return rest(first(x)); }
};

TEST_CASE("any module takes adapters, which start as no change") {
  Own net;
  const Tensor<float> x = sg::randn<float>({5, 3}, Device{});
  const Tensor<float> before = net(x);
  CHECK_ERROR(sg::lora::attach(net, {.target_modules = {"first", "irst"}}), "target_modules", "\"irst\"");
  CHECK_ERROR(sg::lora::attach(net, {.r = 0}), "r must be");
  sg::lora::attach(net, {.r = 2, .lora_alpha = 6, .lora_dropout = 0.5, .modules_to_save = {"rest.0"}});
  CHECK_ERROR(sg::lora::attach(net), "already");
  check_equal(net(x), before);
  std::vector<std::string> trained;
  for (const auto& [key, weight] : net.named_parameters()) {
    if (weight.requires_grad()) trained.push_back(key);
  }
  CHECK(trained == std::vector<std::string>{"first.lora_A.weight", "first.lora_B.weight", "rest.0.weight",
                                            "rest.0.bias", "rest.1.lora_A.weight", "rest.1.lora_B.weight"});

  sg::nn::init::normal_(net.first.lora_B);
  const Tensor<float> sum =
      linear(x, net.first.weight + 3 * matmul(net.first.lora_B, net.first.lora_A), net.first.bias);
  CHECK(net.first(x).to_vector() != net.first(x).to_vector());
  net.eval();
  check_close(net.first(x), sum);

  const Folder folder;
  net.first.bias.requires_grad_();
  CHECK_ERROR(sg::lora::save(folder.path(), net), "first.bias", "no place");
}

TEST_CASE("an adapter that does not fit changes nothing") {
  Lm lm = llama();
  const auto load = [&](const char* patch) {
    sg::lora::load(Changed("adapter", Json::parse(patch), "adapter_config.json").path(), lm);
  };
  CHECK_ERROR(load(R"({"use_dora": true})"), "use_dora", "not supported");
  CHECK_ERROR(load(R"({"init_lora_weights": "pissa"})"), "init_lora_weights");
  CHECK_ERROR(load(R"({"r": 4})"), "lora_", "does not fit");
  CHECK_ERROR(load(R"({"alpha_pattern": {".*proj": 1}})"), "regular expression");
  CHECK(lm.parameters().size() == llama().parameters().size());
  Lm other = Lm::from_pretrained(folder_of("gpt2"));
  CHECK_ERROR(sg::lora::load(folder_of("adapter"), other), "no such layer");
}

TEST_CASE("a checkpoint holds the adapters, and refuses another base") {
  const Folder folder;
  const Tokens tokens = Expected("llama").ids("tokens");
  for (const sg::Weights format : {sg::Weights::float32, sg::Weights::int8}) {
    Lm lm = llama(format);
    sg::lora::load(folder_of("adapter"), lm);
    sg::io::save_checkpoint(folder / "run", {{"model", lm}});
    CHECK(sg::io::load_part(folder / "run", "model").size() == 8);
    // What has been written since is not the base's any more.
    lm.model->norm.weight.detach().mul_(2);
    sg::io::save_checkpoint(folder / "run", {{"model", lm}});
    CHECK(sg::io::load_part(folder / "run", "model").size() == 9);

    Lm resumed = llama(format);
    sg::lora::load(folder_of("adapter"), resumed);
    resumed.model->layers[0].mlp.down_proj.lora_B.detach().zero_();
    sg::io::load_checkpoint(folder / "run", {{"model", resumed}});
    check_equal(resumed(tokens), lm(tokens));
    resumed.model->layers[1].input_layernorm.weight.detach().zero_();
    CHECK_ERROR(sg::io::load_checkpoint(folder / "run", {{"model", resumed}}), "other frozen weights");
  }
}

}  // namespace test::lora_test
