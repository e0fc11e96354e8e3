// `cat` and `stack`.
#include "samegrad/ops/join.hpp"

#include "ops/noise.hpp"

namespace join_test {

using test::noise;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

TEMPLATE_TEST_CASE("joins match PyTorch", "", double, float) {
  const test::Fixture fixture("linear");
  test::check_fixture<TestType>(fixture, "cat", [](const auto& x) { return sg::cat(x, -2); });
  test::check_fixture<TestType>(fixture, "stack", [](const auto& x) { return sg::stack(x, 1); });
}

TEST_CASE("a braced list may mix tensors and expressions, and repeat one") {
  test::check_gradients(
      [](const Tensors& x) {
        return sg::cat({x[0], tanh(x[1]), x[0]}, 1);
      },
      {noise({2, 1}), noise({2, 3})});
  test::check_gradients([](const Tensors& x) { return sg::stack({x[0] * 2, x[0]}, -1); }, {noise({2, 3})});
}

TEST_CASE("joins take integers, single numbers and empty tensors") {
  const auto numbers = test::make<std::int64_t>({2}, {1, 2});
  test::check_equal(sg::stack({numbers[1], numbers[0]}), {2, 1});
  test::check_equal(sg::cat({numbers, numbers.narrow(0, 0, 0), numbers}), {1, 2, 1, 2});
  sg::cat({numbers}).zero_();
  test::check_equal(numbers, {1, 2});
}

TEST_CASE("joins name what is wrong") {
  const Tensor x = noise({2, 3});
  CHECK_ERROR(sg::cat(Tensors{}), "at least one");
  CHECK_ERROR(sg::cat({x, x.t()}), "cat", "[2, 3]", "tensor 1 has [3, 2]");
  CHECK_ERROR(sg::cat({x, x[0]}), "tensor 1 has [3]");
  CHECK_ERROR(sg::stack({x, x.narrow(0, 0, 1)}), "stack", "[1, 3]");
  CHECK_ERROR(sg::stack({x, x}, 3), "stack", "3");
  CHECK_ERROR(sg::cat({sg::ones<double>({1}), sg::ones<double>({1}, sg::Cpu{1})}), "cpu:0", "cpu:1");
}

}  // namespace join_test
