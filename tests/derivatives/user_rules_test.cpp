// Users' operations with several results, on shards, and at higher orders. Expected values are arithmetic, or finite
// differences.
#include <cmath>
#include <cstdint>
#include <tuple>

#include "parallel/strategies.hpp"

namespace user_rules_test {

using sg::autograd::grad;
using test::check_equal;
using test::Device;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

struct Cube {
  SG_HOST_DEVICE static double value(double v) { return v * v * v; }
  SG_HOST_DEVICE static double derivative(double v) { return 3 * v * v; }
};

struct Growth {
  using Derivative = Growth;
  SG_HOST_DEVICE static double value(double v) { return std::exp(v); }
  SG_HOST_DEVICE static double derivative(double v) { return std::exp(v); }
};

struct Hypot {
  SG_HOST_DEVICE static double value(double a, double b) { return std::sqrt(a * a + b * b); }
  SG_HOST_DEVICE static double derivative(int k, double a, double b) { return (k == 0 ? a : b) / value(a, b); }
};

TEST_CASE("A user's scalar function goes as far as its derivatives do, and then throws by name") {
  const Tensor x = test::leaf<double>({2}, {0, 3});
  const auto cubes = [](const Tensor& t) { return sum(2 * sg::elementwise<Cube>(t + 1)); };
  check_equal(sg::func::jvp(cubes, x.detach(), ones_like(x)).second, {102});
  test::check_close(
      sg::func::jvp([](const Tensor& t) { return sg::elementwise<Hypot>(4, t); }, x.detach(), ones_like(x)).second,
      {0, 0.6});
  CHECK_ERROR(sg::func::hessian(cubes, x), "Cube", "no second derivative");
  Tensor y = sg::elementwise<Growth>(2 * x);
  for (int order = 0; order < 4; ++order) y = grad(sum(y), {x}, {.create_graph = true})[0];
  test::check_close(y, 16 * exp(2 * x));
}

/// exp(x), x w, and the position of the largest element.
auto three_results(const Tensor& x, const test::Tensor<float>& w, bool differentiable) {
  const Tensor powers = exp(x.detach());
  const auto backward = [](const auto& grads, const auto& saved) {
    const auto& [of_powers, of_product, of_position] = grads;
    const auto& [result, input, weight, position] = saved;
    CHECK((position.defined() && !of_position.defined()));
    return std::tuple{of_powers * result + of_product * sg::cast<double>(weight),
                      sg::cast<float>(sum(of_product * input))};
  };
  const auto largest = argmax(x);
  return sg::custom_op("three", std::tuple{powers, x * sg::cast<double>(w), largest}, std::tuple{x, w},
                       std::tuple{powers, x, w, largest}, backward, {.differentiable = differentiable});
}

TEST_CASE("custom_op takes several results, and tensors of any dtype") {
  const Tensor x = test::leaf<double>({2}, {0, 1});
  const auto w = test::leaf<float>({}, {3});
  const auto [powers, product, position] = three_results(x, w, false);
  check_equal(position, {1});
  CHECK(!position.requires_grad());
  check_equal(grad(sum(product), {x}, {.retain_graph = true})[0], {3, 3});
  const Tensor total = sum(product);
  CHECK_ERROR(grad(total, {x}, {.create_graph = true}), "three", "differentiable");
  sum(powers + product + product).backward();
  test::check_grad(x, {7, 6 + std::exp(1)});
  test::check_grad(w, {2});
  CHECK(sg::gradgradcheck(
      [&](const Tensor& t) {
        const auto [a, b, where] = three_results(t, w.detach(), true);
        return a * b;
      },
      x));
}

struct NoWeights {
  SG_MODULE()
};

TEST_CASE("A custom_op runs on each shard's rows, and gathers nothing", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    NoWeights model;
    const sg::DataParallel dp(model, s);
    const Tensor x = dp.split(s.own_rows(sg::arange<double>(5, Device{}))).requires_grad_();
    const Tensor w = test::leaf<double>({}, {2});
    const auto times = [](const Tensor& rows, const Tensor& factor) {
      CHECK(!rows.is_split());
      return rows * factor;
    };
    const Tensor y = sg::custom_op(
        "times", sg::map_rows(times, x.detach(), sg::Whole{w.detach()}), {x, w}, {x, w},
        [&](const Tensor& g, const Tensors& saved) {
          return Tensors{sg::map_rows(times, g, sg::Whole{saved[1]}),
                         sg::sum_rows([](const Tensor& a, const Tensor& b) { return sum(a * b); }, g, saved[0])};
        });
    sum(y * y).backward();
    CHECK(dp.traffic().gathered == 0);
    check_equal(sg::gather(*x.grad()), {0, 8, 16, 24, 32});
    test::check_grad(w, {120});
    CHECK_ERROR(sg::map_rows(times, x, x), "map_rows", "detach");
    CHECK_ERROR(sg::map_rows(times, x.detach(), w.detach()), "as many rows", "Whole");
    CHECK_ERROR(sg::map_rows([](const Tensor& rows) { return sum(rows); }, x.detach()), "returned the shape []");
  }
}

}  // namespace user_rules_test
