// Dropout.
#include "samegrad/ops/dropout.hpp"

#include "ops/noise.hpp"

namespace dropout_test {

using test::Device;
using test::noise;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

TEST_CASE("dropout keeps its share, scaled, and draws anew each time") {
  sg::manual_seed(0);
  const Tensor ones = sg::ones<double>({10000}, Device{});
  const Tensor y = dropout(ones, 0.75);
  test::check_equal(y * (y - 4), zeros_like(y));
  // Four standard errors, as is the next.
  test::check_close(mean(y), {1}, {0, 0.07});
  test::check_close(mean(y * dropout(ones, 0.75)), {1}, {0, 0.16});
  for (const int lag : {1, 2, 3, 4}) test::check_close(mean(y.slice(0, lag) * y.slice(0, 0, -lag)), {1}, {0, 0.2});
}

TEST_CASE("the mask depends on neither layout nor dtype") {
  const Tensor ones = sg::ones<double>({5, 3, 7}, Device{});
  sg::manual_seed(5);
  const Tensor expected = dropout(ones);
  sg::manual_seed(5);
  test::check_equal(dropout(test::scattered(ones)), expected);
  sg::manual_seed(5);
  test::check_equal(dropout(sg::cast<sg::f16>(ones)), expected);
}

TEST_CASE("dropout2d drops whole channels") {
  sg::manual_seed(0);
  const Tensor y = dropout2d(sg::ones<double>({20, 20, 2, 3}, Device{}));
  test::check_equal(y, y.narrow(2, 0, 1).narrow(3, 0, 1).expand(y.shape()));
  test::check_close(mean(y), {1}, {0, 0.2});
  CHECK_ERROR(dropout2d(y[0]), "[N, C, H, W]", "[20, 2, 3]");
}

TEST_CASE("dropout passes gradcheck") {
  test::check_gradients(
      [](const Tensors& x) {
        sg::manual_seed(2);
        return dropout2d(dropout(x[0], 0.3), 0.3);
      },
      {noise({2, 3, 1, 2})});
}

TEST_CASE("dropout at the edges") {
  const Tensor x = noise({3});
  test::check_equal(dropout(x, 0), x);
  test::check_equal(dropout(x, 0.9, false), x);
  test::check_equal(dropout(x, 1), {0, 0, 0});
  CHECK(dropout(noise({0, 2})).shape() == sg::Shape{0, 2});
  CHECK(dropout(noise({})).dim() == 0);
  CHECK_ERROR(dropout(x, 1.5, false), "from 0 to 1, got 1.5");
  CHECK_ERROR(dropout(x, test::nan), "got nan");
}

}  // namespace dropout_test
