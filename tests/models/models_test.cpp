// Narrow copies of the models against PyTorch's, and what they move between devices.
#include "samegrad/models.hpp"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "parallel/strategies.hpp"

namespace models_test {

using test::Device;
using Tensor = test::Tensor<double>;
using Gpt = sg::models::Gpt<double, Device>;
using ResNet18 = sg::models::ResNet18<double, Device>;
using Vgg16 = sg::models::Vgg16<double, Device>;

constexpr sg::models::ResNetOptions narrow{.num_classes = 3, .width = 4};
constexpr sg::models::GptOptions tiny{.vocab_size = 7, .context = 6, .layers = 2, .heads = 2, .width = 8};
constexpr test::Tolerance close{1e-8, 1e-8};

const test::Fixture& fixture() {
  static const test::Fixture values("models");
  return values;
}

// The formulas of tools/fixtures/models.py.

Tensor pattern(const sg::Shape& shape, std::int64_t seed) {
  std::vector<double> values;
  values.reserve(static_cast<std::size_t>(shape.numel()));
  for (std::int64_t i = 0; i < shape.numel(); ++i) {
    values.push_back(static_cast<double>((31 * i * i + 17 * i + 101 * seed) % 65537) / 32768 - 1);
  }
  return sg::tensor<double>(values, Device{}).reshape(shape);
}

sg::StateDict patterned(sg::StateDict state) {
  std::int64_t position = 0;
  for (const std::string& key : state.keys()) {
    const Tensor values = pattern(state.shape(key), 1000 * position++);
    if (values.dim() > 1) state.set(key, values * (2 / std::sqrt(static_cast<double>(values[0].numel()))));
    if (values.dim() == 1)
      state.set(key, values * 0.25 + (key.ends_with("weight") || key.ends_with("var") ? 1 : 0.125));
  }
  return state;
}

Tensor images() { return pattern({3, 3, 40, 33}, 0); }
test::Tensor<std::int64_t> tokens() {
  return test::make<std::int64_t>({3, 5}, {0, 1, 4, 2, 2, 4, 1, 0, 1, 4, 2, 2, 4, 1, 0});
}

/// `results` has the gradient of each parameter and the value of each buffer.
void check_keys(const std::string& name, const sg::StateDict& results) {
  CHECK(static_cast<double>(results.size()) == fixture()[name + ".keys"].values[0]);
  double position = 0;
  for (const std::string& key : results.keys()) {
    INFO(name << ": " << key);
    const Tensor value = results.dtype(key) == sg::Dtype::int64
                             ? sg::cast<double>(results.get<std::int64_t>(key)).to(Device{})
                             : results.get<double>(key).to(Device{});
    std::vector<double> actual{position++, sum(value * pattern(value.shape(), 2)).item()};
    for (const std::int64_t extent : value.shape()) actual.push_back(static_cast<double>(extent));
    test::check_values(actual, fixture()[sg::detail::text(name, ".", key)].values, close);
  }
}

/// `run` gives the logits of `net`.
template <class Net, class Run>
void check_model(const std::string& name, Net& net, const Run& run) {
  net.load_state_dict(patterned(net.state_dict()));
  const Tensor logits = run();
  logits.backward(pattern(logits.shape(), 1));
  test::check_close(logits, fixture()[name + ".train"], close);
  net.eval();
  test::check_close(run(), fixture()[name + ".eval"], close);
  sg::StateDict results = net.state_dict();
  for (const auto& [key, parameter] : net.named_parameters()) results.set(key, parameter.grad().value());
  check_keys(name, results);
}

TEST_CASE("The ResNets have torchvision's keys, shapes, logits, gradients and buffers") {
  ResNet18 resnet18{narrow};
  check_model("resnet18", resnet18, [&] { return resnet18(images()); });
  sg::models::ResNet34<double, Device> resnet34{{.num_classes = 3, .small_images = true, .width = 4}};
  check_model("resnet34_small", resnet34, [&] { return resnet34(pattern({3, 3, 12, 9}, 0)); });
  sg::models::ResNet50<double, Device> resnet50{narrow};
  check_model("resnet50", resnet50, [&] { return resnet50(images()); });
}

TEST_CASE("VGG-16 has torchvision's keys, shapes, logits and gradients") {
  Vgg16 net{{.num_classes = 3, .dropout = 0, .width = 4}};
  check_model("vgg16", net, [&] { return net(images()); });
}

TEST_CASE("The GPT has the keys, shapes, logits and gradients of its PyTorch twin") {
  Gpt net{tiny};
  check_model("gpt", net, [&] { return net(tokens()); });

  sg::models::Gpt<sg::Mixed<sg::f16>, Device> mixed{tiny};
  mixed.load_state_dict(net.state_dict());
  test::check_close(mixed(tokens()), fixture()["gpt.eval"], {.absolute = 0.02});
}

TEST_CASE("Models start with the spread of weights that PyTorch's do") {
  const auto check = [](const sg::StateDict& state, const char* key, double deviation) {
    INFO(key);
    const sg::Tensor<double> weight = state.get<double>(key);
    const double five_errors = 5 / std::sqrt(2 * static_cast<double>(weight.numel()));
    CHECK(std::abs(std::sqrt(mean(square(weight)).item()) - deviation) <= five_errors * deviation);
  };
  sg::manual_seed(0);
  const sg::StateDict resnet = ResNet18{{.num_classes = 30, .width = 4}}.state_dict();
  check(resnet, "conv1.weight", std::sqrt(2.0 / (4 * 49)));
  check(resnet, "layer4.0.conv1.weight", std::sqrt(2.0 / (32 * 9)));
  check(resnet, "layer4.0.downsample.0.weight", std::sqrt(2.0 / 32));
  check(resnet, "layer4.1.bn2.weight", 1);
  check(resnet, "fc.weight", std::sqrt(1.0 / (3 * 32)));
  const sg::StateDict vgg = Vgg16{{.num_classes = 30, .width = 1}}.state_dict();
  check(vgg, "features.17.weight", std::sqrt(2.0 / (8 * 9)));
  check(vgg, "features.17.bias", 0);
  check(vgg, "classifier.6.weight", 0.01);
  check(vgg, "classifier.6.bias", 0);
  const sg::StateDict gpt = Gpt{{.vocab_size = 50, .context = 50, .layers = 2, .heads = 2, .width = 16}}.state_dict();
  for (const char* key : {"wte.weight", "wpe.weight", "h.1.attn.c_attn.weight", "h.0.mlp.c_fc.weight"}) {
    check(gpt, key, 0.02);
  }
  for (const char* key : {"h.0.attn.c_proj.weight", "h.1.mlp.c_proj.weight"}) check(gpt, key, 0.01);
  check(gpt, "h.0.mlp.c_fc.bias", 0);
}

TEST_CASE("A ResNet's stages can be called, indexed and frozen, and its head replaced") {
  ResNet18 net{{.num_classes = 10, .small_images = true, .in_channels = 1, .width = 2}};
  net.layer1.requires_grad_(false);
  CHECK_FALSE(net.layer1[-1].conv2.weight.requires_grad());
  CHECK(net.layer2.parameters().size() == 15);
  CHECK(net.layer2(pattern({2, 2, 4, 4}, 0)).shape() == sg::Shape{2, 4, 2, 2});
  CHECK_ERROR(net.layer1[2], "position 2", "2 layers");
  net.fc = sg::nn::Linear<double, Device>{net.fc.in_features, 5};
  CHECK(net(pattern({2, 1, 8, 8}, 0)).shape() == sg::Shape{2, 5});
}

TEST_CASE("The GPT loads the forms in which GPT-2 is published") {
  Gpt net{tiny};
  sg::StateDict base = patterned(net.state_dict());
  base.set("h.1.attn.bias", sg::ones<double>({1, 1, 6, 6}));
  base.set("h.0.attn.masked_bias", sg::ones<double>({}));
  net.load_state_dict(base);
  test::check_close(net(tokens()), fixture()["gpt.eval"]);

  sg::StateDict with_head;
  with_head.merge("transformer.", base);
  with_head.set("lm_head.weight", net.wte.weight);
  for (int i = 0; i < 2; ++i) {
    Gpt other{tiny};
    other.load_state_dict(sg::models::from_gpt2(with_head));
    test::check_close(other(tokens()), fixture()["gpt.eval"]);
    with_head.erase("transformer.wte.weight");  // a writer of safetensors keeps one name of a tied pair
  }
  with_head.set("transformer.wte.weight", net.wte.weight + 1);
  CHECK_ERROR(net.load_state_dict(sg::models::from_gpt2(with_head)), "unexpected", "lm_head.weight");
}

TEST_CASE("The GPT drops out only while training, and names sizes that do not fit") {
  sg::models::GptOptions options = tiny;
  options.dropout = 0.5;
  Gpt net{options};
  net.load_state_dict(patterned(net.state_dict()));
  CHECK_FALSE(allclose(net(tokens()), test::make<double>(fixture()["gpt.eval"])));
  net.eval();
  test::check_close(net(tokens()), fixture()["gpt.eval"]);
  CHECK(net(tokens().narrow(0, 0, 0)).shape() == sg::Shape{0, 5, 7});
  CHECK_ERROR(net(tokens().reshape({1, 15})), "Gpt", "1 to 6", "[1, 15]");
  CHECK_ERROR(net(tokens()[0]), "Gpt", "[5]");
  CHECK_ERROR(net(tokens() + 3).to_vector(), "index 7");
  CHECK_ERROR((Gpt{{.heads = 5}}), "768", "5 heads");
  CHECK_ERROR((Gpt{{.layers = 0}}), "layers 0");
}

/// Two steps on a split batch must gather nothing, and end where two on the whole one do.
template <class Net, class X>
void check_parallel_training(const Net& initial, const X& x, const test::Tensor<std::int64_t>& labels) {
  const auto train = [](Net& net, const X& batch, const test::Tensor<std::int64_t>& targets) {
    sg::manual_seed(1);
    sg::optim::Sgd opt(net.parameters(), {.lr = 0.01});
    for (int step = 0; step < 2; ++step) {
      opt.zero_grad();
      cross_entropy(net(batch).flatten(0, -2), targets.flatten()).backward();
      opt.step();
    }
    return net.state_dict();
  };
  Net alone = initial;
  const sg::StateDict expected = train(alone, x, labels);
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Net net = initial;
    const sg::DataParallel dp(net, s);
    const sg::StateDict state = train(net, dp.split(s.own_rows(x)), dp.split(s.own_rows(labels)));
    CHECK(dp.traffic().last_gather.empty());
    for (const std::string& key : state.keys()) {
      if (state.dtype(key) == sg::Dtype::int64) continue;
      test::check_close(state.get<double>(key), expected.get<double>(key), close);
    }
  }
}

TEST_CASE("ResNet and GPT train under DataParallel as on one device, and gather no activations", "[ranks]") {
  sg::manual_seed(0);
  check_parallel_training(ResNet18{{.num_classes = 3, .width = 2}}, pattern({5, 3, 33, 16}, 0),
                          test::make<std::int64_t>({5}, {0, 1, 2, 1, 0}));
  sg::models::GptOptions options = tiny;
  options.dropout = 0.25;
  check_parallel_training(Gpt{options}, tokens(), roll(tokens(), 1));
}

}  // namespace models_test
