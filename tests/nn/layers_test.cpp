// The dense layers: PyTorch's keys and results in each precision, their options, and their errors.
#include "samegrad/nn/layers.hpp"

#include "nn/layer_checks.hpp"

namespace layers_test {

namespace nn = sg::nn;
using test::Device;
using Tensor = test::Tensor<double>;

TEMPLATE_TEST_CASE("layers match PyTorch", "", double, float, sg::Mixed<sg::bf16>, sg::Mixed<sg::f16>) {
  using P = TestType;
  test::check_layer<P>("linear", nn::Linear<P, Device>{3, 2});
  test::check_layer<P>("conv1d", nn::Conv1d<P, Device>{2, 2, 3, {.padding = 1, .bias = false}});
  test::check_layer<P>("conv2d", nn::Conv2d<P, Device>{2, 4, {2, 1}, {.stride = {1, 2}, .groups = 2}});
  test::check_layer<P>("conv_transpose2d", nn::ConvTranspose2d<P, Device>{2, 3, 2, {.stride = 2, .output_padding = 1}});
  test::check_layer<P>("batch_norm1d", nn::BatchNorm1d<P, Device>{2, {.momentum = std::nullopt}});
  test::check_layer<P>("batch_norm2d", nn::BatchNorm2d<P, Device>{2});
  test::check_layer<P>("layer_norm", nn::LayerNorm<P, Device>{3});
  test::check_layer<P>("rms_norm", nn::RMSNorm<P, Device>{3});
  test::check_layer<P>("group_norm", nn::GroupNorm<P, Device>{2, 4});
}

TEST_CASE("layers without state are their functions") {
  const Tensor x = 4 * sg::randn<double>({2, 3, 4, 6}, Device{});
  const auto check = [&](const auto& layer, const Tensor& expected) {
    INFO(layer);
    test::check_equal(layer(x), expected);
  };
  check(nn::Identity<double, Device>{}, x);
  check(nn::Flatten<double, Device>{}, x.reshape({2, 72}));
  check(nn::Flatten<double, Device>{0, 1}, x.reshape({6, 4, 6}));
  check(nn::Unflatten<double, Device>{-1, {2, -1}}, x.reshape({2, 3, 4, 2, 3}));
  check(nn::ReLU<double, Device>{}, relu(x));
  check(nn::Tanh<double, Device>{}, tanh(x));
  check(nn::GELU<double, Device>{}, gelu(x));
  check(nn::LeakyReLU<double, Device>(0.2), leaky_relu(x, 0.2));
  check(nn::ELU<double, Device>{2}, elu(x, 2));
  check(nn::Softplus<double, Device>{2, 3}, softplus(x, 2, 3));
  check(nn::Hardtanh<double, Device>{}, hardtanh(x));
  check(nn::Softmax<double, Device>{1}, softmax(x, 1));
  check(nn::LogSoftmax<double, Device>{-1}, log_softmax(x, -1));
  check(nn::MaxPool2d<double, Device>{2}, max_pool2d(x, 2));
  check(nn::MaxPool2d<double, Device>{3, 2, 1}, max_pool2d(x, 3, {.stride = 2, .padding = 1}));
  check(nn::AvgPool2d<double, Device>{{2, 3}, {.stride = 1}}, avg_pool2d(x, {2, 3}, 1));
  check(nn::AdaptiveAvgPool2d<double, Device>{{1, 4}}, adaptive_avg_pool2d(x, {1, 4}));
  check(nn::AdaptiveMaxPool2d<double, Device>{3}, adaptive_max_pool2d(x, 3));
  test::check_equal(nn::MaxPool1d<double, Device>{2}(relu(x[0])), relu(max_pool1d(x[0], 2)));
}

TEST_CASE("PReLU trains a slope for each channel") {
  nn::PReLU<double, Device> layer{2};
  const Tensor y = layer(test::make<double>({2, 2}, {-4, 1, -8, -2}));
  test::check_equal(y, {-1, 1, -2, -0.5});
  sum(y).backward();
  test::check_grad(layer.weight, {-12, -2});
  test::check_equal(nn::PReLU<double, Device>{}(test::make<double>({}, {-4})), {-1});
  CHECK_ERROR(layer(y[0]), "C = 2", "[2]");
}

TEST_CASE("dropout layers follow the mode") {
  const Tensor x = sg::ones<double>({1, 2, 1, 1}, Device{});
  nn::Dropout<double, Device> elements{1};
  nn::Dropout2d<double, Device> channels{1};
  test::check_equal(elements(x) + channels(x), {0, 0});
  elements.eval();
  channels.eval();
  test::check_equal(elements(x) + channels(x), {2, 2});
}

TEST_CASE("BatchNorm keeps running statistics in training, and uses them in evaluation") {
  const Tensor x = test::make<double>({2, 1}, {1, 3});
  nn::BatchNorm1d<double, Device> norm{1, {.eps = 0, .momentum = std::nullopt}};
  test::check_close(norm(x), {-1, 1});
  norm(x * 2);
  norm.eval();
  test::check_close(norm(x), {-2 / std::sqrt(5), 0});
  test::check_close(norm.running_mean + 0, {3});
  CHECK(norm.num_batches_tracked.item() == 2);
  norm.reset_running_stats();
  test::check_close(norm(x), {1, 3});

  nn::BatchNorm1d<double, Device> bare{1, {.eps = 0, .affine = false, .track_running_stats = false}};
  bare.eval();
  test::check_close(bare(x), {-1, 1});
  CHECK(bare.state_dict().empty());
}

TEST_CASE("mixed precision keeps no stale copy of a weight") {
  nn::Linear<sg::Mixed<sg::bf16>, Device> layer{1, 1, {.bias = false}};
  const auto x = sg::ones<sg::bf16>({1}, Device{});
  nn::init::ones_(layer.weight);
  test::check_equal(layer(x), {1});
  sg::StateDict state;
  state.set("weight", sg::full<float>({1, 1}, 2));
  layer.load_state_dict(state);
  test::check_equal(layer(x), {2});
}

TEST_CASE("layers start as PyTorch's do") {
  sg::manual_seed(0);
  const nn::Conv2d<double, Device> conv{8, 200, {5, 5}, {.groups = 2}};
  const nn::Linear<double, Device> linear{100, 200};
  for (const Tensor& start : test::Tensors<double>{conv.weight, conv.bias, linear.weight, linear.bias}) {
    test::check_close(max(abs(start)), {0.0975}, {0, 0.0025});
  }
  const nn::LayerNorm<double, Device> norm{{1, 2}};
  test::check_equal(sg::cat({norm.weight, norm.bias}), {1, 1, 0, 0});
}

TEST_CASE("layers refuse bad sizes as they are made") {
  CHECK_ERROR((nn::Linear<double, Device>{-1, 2}), "Linear", "-1");
  CHECK_ERROR((nn::Conv2d<double, Device>{3, 4, 3, {.groups = 2}}), "Conv2d", "groups=2", "3");
  CHECK_ERROR((nn::Conv1d<double, Device>{1, 1, 0}), "Conv1d", "kernel size", "got 0");
  CHECK_ERROR((nn::BatchNorm2d<double, Device>{2, {.eps = -1}}), "BatchNorm2d", "eps");
  CHECK_ERROR((nn::GroupNorm<double, Device>{2, 3}), "3 channels", "2 groups");
  CHECK_ERROR((nn::MaxPool2d<double, Device>{2, 0}), "stride", "got 0");
  CHECK_ERROR((nn::Dropout<double, Device>{-0.5}), "Dropout", "-0.5");
  CHECK_ERROR((nn::BatchNorm2d<double, Device>{2}(sg::ones<double>({3, 2}, Device{}))), "[N, C, H, W]", "[3, 2]");
}

}  // namespace layers_test
