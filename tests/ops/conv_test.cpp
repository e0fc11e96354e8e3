// Convolutions as operations. tests/backend/cpu has their kernels at every size.
#include "samegrad/ops/conv.hpp"
#include "samegrad/ops/conv_transpose.hpp"

#include "ops/noise.hpp"

namespace conv_test {

using test::noise;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

TEMPLATE_TEST_CASE("convolutions match PyTorch", "", double, float, sg::f16) {
  using T = TestType;
  const test::Fixture fixture("linear");
  test::check_fixture<T>(fixture, "conv2d", [](const auto& x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); });
  test::check_fixture<T>(fixture, "conv2d_general", [](const auto& x) {
    return conv2d(x[0], x[1], {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2});
  });
  test::check_fixture<T>(fixture, "conv2d_unbatched", [](const auto& x) { return conv2d(x[0], x[1], x[2]); });
  test::check_fixture<T>(fixture, "conv1d", [](const auto& x) {
    return conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .dilation = 2, .groups = 2});
  });
  test::check_fixture<T>(fixture, "conv_transpose2d", [](const auto& x) {
    return conv_transpose2d(
        x[0], x[1], x[2],
        {.stride = {2, 1}, .padding = {1, 0}, .output_padding = {1, 0}, .groups = 2, .dilation = {1, 2}});
  });
}

TEST_CASE("convolutions pass gradcheck") {
  test::check_gradients(
      [](const Tensors& x) {
        return conv2d(x[0], x[1], x[2], {.stride = {1, 2}, .padding = 1});
      },
      {noise({2, 2, 2, 3}), noise({2, 2, 2, 2}), noise({2})});
  test::check_gradients([](const Tensors& x) { return conv1d(x[0], x[1], {.groups = 2}); },
                        {noise({2, 4}), noise({2, 1, 2})});
  test::check_gradients([](const Tensors& x) { return conv_transpose2d(x[0], x[1], x[2], {.stride = 2}); },
                        {noise({2, 1, 2}), noise({2, 2, 2, 1}), noise({2})});
}

TEST_CASE("a bias trains beside a frozen filter") {
  const Tensor bias = noise({3});
  sum(conv2d(noise({2, 1, 3, 3}).detach(), noise({3, 1, 2, 2}).detach(), bias)).backward();
  test::check_grad(bias, {8, 8, 8});
}

TEST_CASE("convolutions take an empty batch") {
  const Tensor weight = noise({2, 2, 3, 3});
  const Tensor bias = noise({2});
  const Tensor y = conv_transpose2d(conv2d(noise({0, 2, 5, 4}), weight, bias), weight, bias);
  CHECK(y.shape() == sg::Shape{0, 2, 5, 4});
  sum(y).backward();
  test::check_grad(weight, zeros_like(weight));
  test::check_grad(bias, {0, 0});
}

TEST_CASE("convolutions name what is wrong") {
  const Tensor x = noise({1, 2, 3, 3});
  const Tensor w = noise({2, 2, 2, 2});
  CHECK_ERROR(conv2d(x, noise({2, 3, 2, 2})), "conv2d", "[1, 2, 3, 3] has 2 channels", "takes 3");
  CHECK_ERROR(conv2d(x[0][0], w), "[N, C, H, W]", "[3, 3]");
  CHECK_ERROR(conv2d(x, w[0]), "4 dimensions", "[2, 2, 2]");
  CHECK_ERROR(conv2d(x, w, noise({3})), "bias", "[3]");
  CHECK_ERROR(conv2d(x, w, {.dilation = 3}), "smaller than the kernel");
  CHECK_ERROR(conv2d(x, w, {.stride = 0}), "stride", "got 0");
  CHECK_ERROR(conv2d(x, w, {.padding = -1}), "padding", "got -1");
  CHECK_ERROR(conv2d(x, w, {.groups = 3}), "3 groups");
  CHECK_ERROR(conv_transpose2d(x, w, {.output_padding = 1}), "less than the stride 1, got 1");
  CHECK_ERROR(conv_transpose2d(x, w, {.padding = 2}), "leaves nothing");
}

}  // namespace conv_test
