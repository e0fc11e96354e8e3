// `matmul` and `linear`.
#include "samegrad/ops/linear.hpp"

#include "ops/noise.hpp"

namespace linear_test {

using test::noise;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

TEMPLATE_TEST_CASE("products match PyTorch", "", double, float, sg::f16) {
  const test::Fixture fixture("linear");
  for (const char* name : {"dot", "matrix_vector", "vector_matrix", "matrices", "batch_matrix", "matrix_batch",
                           "batch_vector", "vector_batch", "batches", "broadcast"}) {
    test::check_fixture<TestType>(fixture, name, [](const auto& x) { return matmul(x[0], x[1]); });
  }
  test::check_fixture<TestType>(fixture, "linear", [](const auto& x) { return linear(x[0], x[1], x[2]); });
  test::check_fixture<TestType>(fixture, "linear_no_bias", [](const auto& x) { return linear(x[0], x[1]); });
}

TEST_CASE("products pass gradcheck") {
  const auto product = [](const Tensors& x) { return matmul(x[0], x[1]); };
  test::check_gradients(product, {noise({2, 1, 2, 3}), noise({3, 3, 2})});
  test::check_gradients(product, {noise({2, 2, 3}), noise({3, 2})});
  test::check_gradients(product, {noise({3}), noise({2, 3, 1})});
  test::check_gradients([](const Tensors& x) { return linear(x[0], x[1], x[2]); },
                        {noise({2, 2, 3}), noise({2, 3}), noise({2})});
  test::check_gradients([](const Tensors& x) { return linear(tanh(x[0]), x[1].t()); }, {noise({2, 1}), noise({1, 3})});
}

TEST_CASE("a product over nothing is zero") {
  const Tensor bias = test::leaf<double>({2}, {1, 2});
  test::check_equal(linear(noise({2, 0}), noise({2, 0}), bias), {1, 2, 1, 2});
  test::check_equal(matmul(noise({2, 1, 0}), noise({2, 0, 2})), {0, 0, 0, 0});

  const Tensor weight = noise({2, 3});
  const Tensor y = linear(noise({0, 3}), weight, bias);
  CHECK(y.shape() == sg::Shape{0, 2});
  sum(y).backward();
  test::check_grad(weight, zeros_like(weight));
  test::check_grad(bias, {0, 0});
}

TEST_CASE("a product saves only what its gradients need") {
  const Tensor x = noise({2, 3});
  const Tensor fixed = noise({3, 3}).detach();
  const Tensor y = sum(linear(x, fixed));
  x.detach().zero_();
  y.backward({.retain_graph = true});
  fixed.zero_();
  CHECK_ERROR(y.backward(), "linear", "written in place");
}

TEST_CASE("products name what is wrong") {
  CHECK_ERROR(matmul(noise({4, 3}), noise({2, 5})), "matmul: inner sizes differ: [4, 3] and [2, 5]");
  CHECK_ERROR(matmul(noise({2, 1, 1}), noise({3, 1, 1})), "do not broadcast", "[2, 1, 1]", "[3, 1, 1]");
  CHECK_ERROR(matmul(noise({}), noise({1})), "at least one dimension");
  CHECK_ERROR(linear(noise({2, 3}), noise({3, 2})), "linear", "[2, 3]", "[3, 2]");
  CHECK_ERROR(linear(noise({2, 3}), noise({2, 3}), noise({3})), "bias", "[2]", "[3]");
  CHECK_ERROR(matmul(sg::ones<double>({1}), sg::ones<double>({1}, sg::Cpu{1})), "matmul", "cpu:0", "cpu:1");
}

}  // namespace linear_test
