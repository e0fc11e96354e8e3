// Long sums, exact points, and results that fit their dtype though a step on the way would not. Expected values are
// arithmetic.
#include <cmath>
#include <cstdint>

#include "support/tensors.hpp"

namespace accuracy_test {

using test::Device;
using Tensor = test::Tensor<float>;

Tensor filled(const sg::Shape& shape, double value) { return sg::full<float>(shape, value, Device{}); }

TEST_CASE("Long sums do not drift") {
  const test::Tolerance close{1e-6, 0};
  const Tensor image = filled({1, 1, 1024, 1024}, 0.7);
  test::check_close(adaptive_avg_pool2d(image, 1), {0.7}, close);
  test::check_close(avg_pool2d(image, 1024), {0.7}, close);
  const Tensor row = image.reshape({1, -1});
  test::check_close(amax(softmax(row, 1)), {0x1p-20}, close);
  test::check_close(amax(rms_norm(row, {1 << 20}, {}, 0.0)), {1}, close);
  test::check_close(norm(row), {0.7 * 1024}, close);
}

TEST_CASE("Long products do not drift") {
  constexpr std::int64_t n = 1 << 20;
  const test::Tolerance close{2e-5, 0};
  test::check_close(dot(filled({n}, 0.7), filled({n}, 1)), {0.7 * n}, close);
  test::check_close(amax(matmul(filled({3, n}, 0.7), filled({n, 2}, 1))), {0.7 * n}, close);
  const Tensor weight = filled({2, 2}, 1).requires_grad_();
  const Tensor bias = filled({2}, 1).requires_grad_();
  sum(0.7 * linear(filled({n, 2}, 1), weight, bias)).backward();
  test::check_close(amax(*weight.grad()), {0.7 * n}, close);
  test::check_close(amax(*bias.grad()), {0.7 * n}, close);
  const Tensor filter = filled({2, 1, 1, 1}, 1).requires_grad_();
  const Tensor shift = filled({2}, 1).requires_grad_();
  sum(0.7 * conv2d(filled({1, 1, 1024, 1024}, 1), filter, shift)).backward();
  test::check_close(amax(*filter.grad()), {0.7 * n}, close);
  test::check_close(amax(*shift.grad()), {0.7 * n}, close);
}

TEMPLATE_TEST_CASE("A function is exact where its result is", "", float, double) {
  std::vector<double> twos;
  std::vector<double> tens;
  for (int k = -120; k <= 120; ++k) twos.push_back(std::ldexp(1.0, k));
  for (int k = 0; k <= 10; ++k) tens.push_back(std::pow(10.0, k));
  const auto of = [](const std::vector<double>& values) { return test::make<TestType>({std::ssize(values)}, values); };
  test::check_equal(log2(of(twos)), sg::arange<TestType>(-120, 121));
  test::check_equal(log10(of(tens)), sg::arange<TestType>(11));
  test::check_equal(pow(of({2, 3, 10, 7, 9, 16}), of({13, 5, 3, 1, 0.5, -0.25})), {8192, 243, 1000, 7, 3, 0.5});
  test::check_equal(pow(of({3, 10}), 5), {243, 1e5});
  test::check_equal(sqrt(of({49, 0.25})), {7, 0.5});
  test::check_equal(rsqrt(of({4, 0.0625})), {0.5, 4});
  test::check_equal(exp(of({0})) + cos(of({0})) + cosh(of({0})) + 2 * sigmoid(of({0})), {4});
  test::check_equal(log(of({1})) + acos(of({1})) + tanh(of({0})) + erf(of({0})), {0});
  test::check_equal(lerp(of({0.1, 0.1}), of({1000, 1000}), of({0, 1})), of({0.1, 1000}));
}

TEST_CASE("A convolution keeps the zeros and the counts of a designed filter") {
  sg::manual_seed(0);
  const Tensor x = sg::randn<float>({2, 32, 28, 28}, Device{}).requires_grad_();
  const Tensor causal = sg::randn<float>({32, 32, 3, 3}, Device{});
  causal.select(2, 2).zero_();
  sum(conv2d(x, causal, {}, {.padding = 1}).select(2, 13)).backward();
  test::check_equal(sum(x.grad()->slice(2, 14) != 0), {0});

  const Tensor mask = filled({2, 32, 28, 28}, 1);
  mask.slice(2, 9, 19).slice(3, 9, 19).zero_();
  const Tensor counts = conv2d(mask, filled({32, 32, 3, 3}, 1), {}, {.padding = 1});
  test::check_equal(amax(abs(counts.slice(2, 10, 18).slice(3, 10, 18))), {0});
  test::check_equal(counts[0][0][1][1], {288});
}

TEST_CASE("A key or value that a mask hides is skipped, even if it is NaN") {
  sg::manual_seed(0);
  const Tensor q = sg::randn<float>({1, 2, 3, 4}, Device{}).requires_grad_();
  const Tensor clean = sg::randn<float>({1, 2, 5, 4}, Device{});
  const Tensor expected = scaled_dot_product_attention(q, clean.slice(2, 0, 3), clean.slice(2, 0, 3));
  sum(square(expected)).backward();
  const Tensor expected_gradient = *q.grad();
  const Tensor spoiled = clean.clone();
  spoiled.slice(2, 3).fill_(test::nan);
  const auto visible = (sg::arange<float>(5, Device{}) < 3).expand({3, 5});
  q.zero_grad();
  const Tensor out = scaled_dot_product_attention(q, spoiled, spoiled, visible);
  sum(square(out)).backward();
  test::check_close(out, expected);
  test::check_grad(q, expected_gradient);
  CHECK(all(isfinite(scaled_dot_product_attention(q, spoiled, spoiled, {.is_causal = true}))).item());
}

TEST_CASE("A number that the dtype cannot hold is refused") {
  const auto x = sg::ones<sg::f16>({2}, Device{});
  CHECK_ERROR(masked_fill(x, x > 0, -1e9), "masked_fill", "out of range for f16");
  CHECK_ERROR(where(x > 0, x, -1e9).to_vector(), "out of range for f16");
  CHECK_ERROR(x.fill_(70000), "out of range for f16");
  CHECK_ERROR(pad(x, {1, 1}, {.value = 1e5}), "out of range for f16");
  CHECK_ERROR(sg::full<float>({1}, 1e39), "out of range for float");
  CHECK_ERROR(sg::full<std::uint8_t>({1}, 256), "uint8");
  test::check_equal(masked_fill(x, x > 0, -test::inf), {-test::inf, -test::inf});
}

TEST_CASE("One overflow leaves BatchNorm's running statistics finite") {
  sg::nn::BatchNorm1d<sg::Mixed<sg::f16>, Device> norm{2};
  norm(test::make<sg::f16>({2, 2}, {test::inf, 1, 0, 3}));
  test::check_close(norm.running_mean, {0, 0.2});
  test::check_close(norm.running_var, {1, 1.1});
}

TEST_CASE("A result that fits is right, though a square does not fit") {
  const test::Tolerance close{1e-6, 0};
  for (const double scale : {1e19, 1e-25}) {
    const Tensor x = test::make<float>({1, 2}, {3 * scale, 4 * scale}).requires_grad_();
    test::check_close(norm(x), {5 * scale}, close);
    test::check_close(sg::std(x, 1, {.correction = 0}), {0.5 * scale}, close);
    norm(x).backward();
    test::check_grad(x, {0.6, 0.8}, close);
  }
  const Tensor large = test::make<float>({1, 2}, {3e19, 4e19});
  test::check_close(normalize(large), {0.6, 0.8}, close);
  test::check_close(cosine_similarity(large, large), {1}, close);
  test::check_close(layer_norm(large * 10, {2}), {-1, 1}, close);
  test::check_close(norm(test::make<double>({2}, {3e200, 4e200})), {5e200}, close);
}

TEST_CASE("Results stay inside their functions' ranges") {
  sg::manual_seed(0);
  const Tensor x = sg::randn<float>({500, 7}, Device{});
  CHECK(amax(cosine_similarity(x, x)).item() <= 1);
  CHECK(amin(cosine_similarity(x, -x)).item() >= -1);
  const Tensor none = filled({2}, -test::inf).requires_grad_();
  (sum(logaddexp(none, none)) + logsumexp(none, 0)).backward();
  CHECK(all(isfinite(*none.grad())).item());
}

}  // namespace accuracy_test
