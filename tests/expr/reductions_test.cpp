#include <cstdint>
#include <string>

#include "support/tensors.hpp"

namespace reductions_test {

using test::Array;
using test::check_equal;
using test::make;
using Inputs = test::Tensors<double>;
using Tensor = test::Tensor<double>;
using Dims = const sg::Shape&;

const test::Fixture& expected() {
  static const test::Fixture fixture("reduce");
  return fixture;
}

void check(const std::string& name, Tensor (*reduce)(const Tensor&, Dims, bool), test::GradientOptions options = {}) {
  const auto over = [=](Dims dims, bool keepdim) -> test::Function<double> {
    return [=](const Inputs& x) { return reduce(x[0], dims, keepdim); };
  };
  test::check_fixture<double>(expected(), name + ".all", over({}, false));
  test::check_fixture<double>(expected(), name + ".one", over({-2}, false));
  test::check_fixture<double>(expected(), name + ".kept", over({2, 0}, true));
  test::check_fixture<double>(expected(), name + ".edges", over({1}, false));
  test::check_fixture<double>(expected(), name + ".special", over({1}, false));
  INFO(name);
  test::check_gradients(over({0, 2}, false), {make<double>({2, 2, 2}, {1, -2, 0.5, 4, 3, 7, -6, 5})}, options);
}

TEST_CASE("reductions match PyTorch") {
  constexpr test::GradientOptions no_ties{.broadcast = false};
  check("sum", [](const Tensor& x, Dims dims, bool keep) { return sum(x, dims, keep); });
  check("mean", [](const Tensor& x, Dims dims, bool keep) { return mean(x, dims, {.keepdim = keep}); });
  check("var", [](const Tensor& x, Dims dims, bool keep) { return var(x, dims, {.keepdim = keep}); });
  check("var_biased", [](const Tensor& x, Dims dims, bool keep) { return var(x, dims, {0, keep}); });
  check("std", [](const Tensor& x, Dims dims, bool keep) { return sg::std(x, dims, {.keepdim = keep}); });
  check("norm", [](const Tensor& x, Dims dims, bool keep) { return norm(x, 2, dims, keep); });
  check("norm_1", [](const Tensor& x, Dims dims, bool keep) { return norm(x, 1, dims, keep); });
  check("norm_3", [](const Tensor& x, Dims dims, bool keep) { return norm(x, 3, dims, keep); });
  check(
      "norm_inf", [](const Tensor& x, Dims dims, bool keep) { return norm(x, test::inf, dims, keep); }, no_ties);
  check("logsumexp", [](const Tensor& x, Dims dims, bool keep) { return logsumexp(x, dims, keep); });
  check(
      "amax", [](const Tensor& x, Dims dims, bool keep) { return amax(x, dims, keep); }, no_ties);
  check(
      "amin", [](const Tensor& x, Dims dims, bool keep) { return amin(x, dims, keep); }, no_ties);
  test::check_fixture<double>(expected(), "max", [](const Inputs& x) { return max(x[0]); });
  test::check_fixture<double>(expected(), "min", [](const Inputs& x) { return min(x[0]); });
}

TEST_CASE("a product has the right gradient at zeros") {
  test::check_fixture<double>(expected(), "prod", [](const Inputs& x) { return prod(x[0], 1); });
  test::check_gradients([](const Inputs& x) { return prod(x[0]); }, {make<double>({2, 2}, {1, -2, 0, 4})});
  check_equal(prod(make<double>({0, 2}, {}), 0, true), Array{{1, 2}, {1, 1}});
}

TEST_CASE("argmax and argmin give the first extreme, or the first NaN") {
  const auto input = [](const std::string& name) { return test::scattered(make<double>(expected()[name + ".in0"])); };
  check_equal(argmax(input("argmax.all")), expected()["argmax.all.out"]);
  check_equal(argmax(input("argmax.kept"), 1, true), expected()["argmax.kept.out"]);
  check_equal(argmax(input("argmax.edges"), -1), expected()["argmax.edges.out"]);
  check_equal(argmin(input("argmin.all")), expected()["argmin.all.out"]);
  check_equal(argmin(input("argmin.kept"), 1, true), expected()["argmin.kept.out"]);
  check_equal(argmin(input("argmin.edges"), -1), expected()["argmin.edges.out"]);
}

TEST_CASE("a sum fuses with its expression, and has its gradient") {
  test::check_gradients([](const Inputs& x) { return mean(tanh(x[0] * x[1]), 1); },
                        {make<double>({2, 1}, {0.5, -1}), make<double>({3}, {1, 0.25, -0.75})});
}

TEST_CASE("sums of narrow dtypes are taken in wide ones") {
  check_equal(sum(sg::full<std::uint8_t>({3}, 200, test::Device{})), {600});
  check_equal(sum(make<double>({3}, {1, 2, 3}) > 1), {2});
  check_equal(sum(sg::ones<sg::bf16>({4096}, test::Device{})), {4096});
  check_equal(mean(sg::full<sg::f16>({100}, 60000, test::Device{})), {60000});
}

TEST_CASE("reductions of nothing, and of one element") {
  const Tensor none = make<double>({0, 2}, {});
  check_equal(sum(none, 0), Array{{2}, {0, 0}});
  check_equal(mean(none), Array{{}, {test::nan}});
  check_equal(logsumexp(none, 0), {-test::inf, -test::inf});
  check_equal(amax(none, 1), Array{{0}, {}});
  CHECK_ERROR(max(none), "max", "[0, 2]");
  CHECK_ERROR(argmin(none, 0), "argmin", "[0, 2]");

  const Tensor one = make<double>({}, {3});
  check_equal(sum(one, -1), Array{{}, {3}});
  check_equal(var(one), {test::nan});
}

TEST_CASE("reductions refuse bad dimensions") {
  const Tensor x = sg::zeros<double>({2, 3}, test::Device{});
  CHECK_ERROR(sum(x, 2), "sum", "dimension 2", "[2, 3]");
  CHECK_ERROR(var(x, -3), "var", "dimension -3", "[2, 3]");
  CHECK_ERROR(amax(x, {1, -1}), "amax", "[1, -1]", "twice");
}

}  // namespace reductions_test
