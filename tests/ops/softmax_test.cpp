// Softmax and its logarithm.
#include "samegrad/ops/softmax.hpp"

#include "ops/noise.hpp"

namespace softmax_test {

using test::noise;
using Tensors = test::Tensors<double>;

TEMPLATE_TEST_CASE("softmax matches PyTorch", "", double, float, sg::f16) {
  const test::Fixture fixture("loss");
  test::check_fixture<TestType>(fixture, "softmax", [](const auto& x) { return softmax(x[0], -1); });
  test::check_fixture<TestType>(fixture, "softmax_middle", [](const auto& x) { return softmax(x[0], 1); });
  test::check_fixture<TestType>(fixture, "log_softmax", [](const auto& x) { return log_softmax(x[0], 0); });
}

TEST_CASE("softmax passes gradcheck") {
  test::check_gradients([](const Tensors& x) { return softmax(x[0], 1); }, {noise({2, 3, 2})});
  test::check_gradients([](const Tensors& x) { return log_softmax(x[0], -1); }, {noise({2, 3})});
}

TEST_CASE("softmax at the edges") {
  using test::inf;
  using test::nan;
  const auto x = test::make<float>({5, 2}, {1e30, 1e30, 0, -inf, -inf, -inf, inf, 0, nan, 0});
  test::check_close(softmax(x, 1), {0.5, 0.5, 1, 0, nan, nan, nan, nan, nan, nan});
  test::check_close(log_softmax(test::make<float>({2}, {0, -1000}), 0), {0, -1000});
  test::check_equal(softmax(noise({}), 0), {1});
  CHECK(softmax(noise({2, 0}), 1).shape() == sg::Shape{2, 0});
  CHECK_ERROR(softmax(x, 2), "softmax", "2", "[5, 2]");
}

}  // namespace softmax_test
