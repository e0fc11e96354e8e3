// Pooling.
#include "samegrad/ops/pool.hpp"

#include <array>

#include "ops/noise.hpp"

namespace pool_test {

using test::noise;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

TEMPLATE_TEST_CASE("pooling matches PyTorch", "", double, float, sg::f16) {
  const test::Fixture fixture("pool");
  const auto check = [&](const char* name, const test::Function<TestType>& function) {
    test::check_fixture<TestType>(fixture, name, function);
  };
  check("max", [](const auto& x) { return max_pool2d(x[0], 2); });
  check("max_special", [](const auto& x) { return max_pool2d(x[0], 2); });
  check("max_overlapping", [](const auto& x) { return max_pool2d(x[0], 3, 2, 1); });
  check("max_general", [](const auto& x) {
    return max_pool2d(x[0], {2, 3}, {.stride = 2, .padding = 1, .dilation = {2, 1}, .ceil_mode = true});
  });
  check("max_ties", [](const auto& x) { return max_pool2d(x[0], 2, {.stride = 1}); });
  check("max_wide", [](const auto& x) { return max_pool2d(x[0], 17); });
  check("avg", [](const auto& x) { return avg_pool2d(x[0], 2); });
  check("avg_padded",
        [](const auto& x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); });
  check("avg_unpadded", [](const auto& x) {
    return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false});
  });
  check("avg_divisor", [](const auto& x) {
    return avg_pool2d(x[0], {2, 3}, {.stride = {1, 2}, .divisor_override = 5});
  });
  check("adaptive_avg", [](const auto& x) { return adaptive_avg_pool2d(x[0], {3, 7}); });
  check("adaptive_global", [](const auto& x) { return adaptive_avg_pool2d(x[0], 1); });
  check("adaptive_max", [](const auto& x) { return adaptive_max_pool2d(x[0], {4, 2}); });
}

TEST_CASE("pooling in one dimension") {
  const Tensor x = test::make<double>({1, 5}, {1, 4, 2, 8, 5});
  test::check_equal(max_pool1d(x, 2, {.ceil_mode = true}), {4, 8, 5});
  test::check_close(avg_pool1d(x, 2, {.padding = 1}), {0.5, 3, 6.5});
  test::check_close(adaptive_avg_pool1d(x.unsqueeze(0), 2), {7. / 3, 5});
  test::check_equal(adaptive_max_pool1d(x, 2), {4, 8});
}

TEST_CASE("pooling passes gradcheck") {
  const Tensors input{noise({2, 2, 4, 3})};
  test::check_gradients([](const Tensors& x) { return max_pool2d(x[0], 3, 2, 1); }, input, {.broadcast = false});
  test::check_gradients(
      [](const Tensors& x) {
        return adaptive_max_pool2d(x[0], {3, 2});
      },
      input, {.broadcast = false});
  test::check_gradients([](const Tensors& x) { return avg_pool2d(x[0], 2, 1, 1); }, input);
  test::check_gradients([](const Tensors& x) { return adaptive_avg_pool2d(x[0], {3, 5}); }, input);
}

TEST_CASE("pooling a temporary relu gives what pooling a named one does") {
  // Windows that overlap and that tile, and those whose taps just fit a byte and just do not.
  for (const auto& [height, width, stride, padding] :
       {std::array{3, 3, 2, 1}, {2, 2, 2, 0}, {15, 16, 1, 0}, {15, 17, 1, 0}, {16, 16, 16, 0}}) {
    CAPTURE(height, width);
    const Tensor x = noise({2, 3, 16, 32});
    x.detach()[0][0].fill_(-1);
    x.detach()[0][1].fill_(0);
    x.detach()[1][1][2][2].fill_(test::nan);
    const sg::Spatial<2> kernel{height, width};
    const sg::MaxPoolOptions<2> options{.stride = stride, .padding = padding};
    const Tensor named = relu(x);
    const Tensor expected = max_pool2d(named, kernel, options);
    const Tensor direction = randn_like(expected);
    expected.backward(direction);
    const Tensor gradient = *x.grad();
    x.zero_grad();

    const Tensor actual = max_pool2d(relu(x), kernel, options);
    test::check_equal(actual, expected);
    actual.backward(direction);
    test::check_grad(x, gradient);
  }
}

TEST_CASE("pooling takes an empty batch, and names what is wrong") {
  const Tensor none = noise({0, 2, 4, 4});
  sum(max_pool2d(none, 2) + avg_pool2d(none, 2)).backward();
  CHECK(none.grad()->shape() == none.shape());

  const Tensor x = noise({1, 2, 2});
  CHECK_ERROR(max_pool2d(x, 3), "max_pool2d", "smaller than the kernel 3");
  CHECK_ERROR(max_pool2d(x[0], 2), "[N, C, H, W]", "[2, 2]");
  CHECK_ERROR(max_pool2d(x, 0), "kernel size", "got 0");
  CHECK_ERROR(avg_pool2d(x, 2, 1, 2), "avg_pool2d", "at most half", "got 2 and 2");
  CHECK_ERROR(adaptive_avg_pool2d(x, -1), "output size", "got -1");
  CHECK_ERROR(adaptive_avg_pool2d(noise({1, 0, 2}), 1), "size of the input", "got 0");
}

}  // namespace pool_test
