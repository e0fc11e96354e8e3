// The initialisers.
#include "samegrad/nn/init.hpp"

#include "ops/noise.hpp"

namespace init_test {

namespace init = sg::nn::init;
using test::noise;
using Tensor = test::Tensor<double>;

/// To within 3%, which is over four standard errors of these samples.
void check_deviation(const Tensor& x, double expected, test::Caller caller = test::Caller()) {
  test::check_close(sqrt(mean(x * x)), {expected}, {0.03, 0}, caller);
}

TEST_CASE("initialisers scale with a weight's fans") {
  sg::manual_seed(0);
  const Tensor w = noise({100, 25, 2, 2});  // 100 inputs and 400 outputs
  check_deviation(init::xavier_normal_(w, 2), 2 * std::sqrt(2. / 500));
  check_deviation(init::xavier_uniform_(w), std::sqrt(2. / 500));
  CHECK(max(abs(w)).item() <= std::sqrt(6. / 500));
  check_deviation(init::kaiming_normal_(w), std::sqrt(2. / 100));
  check_deviation(init::kaiming_normal_(w, {.mode = init::Fan::out, .nonlinearity = init::Nonlinearity::tanh}),
                  5. / 3 / 20);
  check_deviation(init::kaiming_uniform_(w, {.a = std::sqrt(5)}), 0.1 / std::sqrt(3));
  CHECK(max(abs(w)).item() <= 0.1);
  CHECK(w.is_leaf());
  CHECK(w.requires_grad());
}

TEST_CASE("a truncated normal has its moments, even far out in a tail") {
  sg::manual_seed(0);
  const Tensor w = noise({10000});
  check_deviation(init::trunc_normal_(w), 0.8796256610);
  CHECK(max(abs(w)).item() < 2);
  check_deviation(init::trunc_normal_(w, 0, 0.02), 0.02);
  // The mean beyond 10 deviations is the density there over the tail's probability.
  test::check_close(mean(init::trunc_normal_(w, 0, 1, 10, test::inf)), {10.0981}, {0, 0.004});
  test::check_values({sg::detail::normal_quantile(0.975)}, {1.959963984540054}, {1e-12, 0});
}

TEST_CASE("orthogonal_ gives orthogonal rows, or columns if those are fewer") {
  const Tensor identity = sg::eye<double>(3, test::Device{});
  const Tensor wide = init::orthogonal_(noise({3, 2, 2}), 2).flatten(1);
  test::check_close(matmul(wide, wide.t()), 4 * identity);
  const Tensor tall = init::orthogonal_(noise({5, 3}));
  test::check_close(matmul(tall.t(), tall), identity);
}

TEST_CASE("constant initialisers") {
  test::check_equal(init::constant_(noise({2}), 0.5), {0.5, 0.5});
  test::check_equal(init::eye_(noise({2, 3})), {1, 0, 0, 0, 1, 0});
  const Tensor x = noise({4, 3, 3});
  test::check_close(conv2d(x, init::dirac_(noise({4, 2, 3, 3}), 2), {.padding = 1, .groups = 2}), x);
}

TEST_CASE("initialisers name what is wrong") {
  CHECK_ERROR(init::kaiming_normal_(noise({3})), "kaiming_normal_", "2 dimensions", "[3]");
  CHECK_ERROR(init::eye_(noise({3})), "matrix", "[3]");
  CHECK_ERROR(init::dirac_(noise({3, 1, 1}), 2), "2 groups", "[3, 1, 1]");
  CHECK_ERROR(init::trunc_normal_(noise({3}), 0, 1, 2, 1), "a less than b");
}

}  // namespace init_test
