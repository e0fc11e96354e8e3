// Scaled dot-product attention, against PyTorch and against its definition.
#include "samegrad/ops/attention.hpp"

#include "ops/noise.hpp"
#include "support/threads.hpp"

namespace attention_test {

using test::Device;
using test::noise;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

TEMPLATE_TEST_CASE("attention matches PyTorch", "", double, float, sg::bf16) {
  using T = TestType;
  const test::Fixture fixture("attention");
  for (const char* name : {"plain", "shared_keys", "unbatched"}) {
    test::check_fixture<T>(fixture, name, [](const auto& x) { return scaled_dot_product_attention(x[0], x[1], x[2]); });
  }
  test::check_fixture<T>(fixture, "causal", [](const auto& x) {
    return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .scale = 0.5});
  });
  test::check_fixture<T>(fixture, "boolean", [](const auto& x) {
    return scaled_dot_product_attention(x[0], x[1], x[2], sg::cast<bool>(x[3]));
  });
  test::check_fixture<T>(fixture, "additive",
                         [](const auto& x) { return scaled_dot_product_attention(x[0], x[1], x[2], x[3]); });
}

TEST_CASE("attention passes gradcheck") {
  test::check_gradients(
      [](const Tensors& x) {
        sg::manual_seed(1);
        return scaled_dot_product_attention(x[0], x[1], x[2], x[3], {.dropout_p = 0.25, .is_causal = true});
      },
      {noise({2, 3, 2}), noise({2, 2, 2}), noise({2, 3}), noise({3, 2})});
}

TEST_CASE("attention in many blocks equals its definition, dropout included") {
  struct Case {
    int queries, keys;
    bool causal;
    double p;
  };
  for (const Case c : {Case{131, 70, true, 0}, Case{67, 133, true, 0.3}, Case{130, 19, false, 0.3}}) {
    INFO(c.queries << " queries and " << c.keys << " keys");
    const Tensors x{noise({c.queries, 2, 3, 4}), noise({2, 1, c.keys, 4}), noise({3, c.keys, 5}),
                    noise({2, 1, 1, c.keys})};
    const Tensor q = x[0].permute({1, 2, 0, 3});
    const Tensor direction = sg::randn<double>({2, 3, c.queries, 5}, Device{});

    const auto places = [](int count) { return sg::arange<double>(count, Device{}); };
    Tensor scores = matmul(q, x[1].transpose(-2, -1)) / 2 + x[3];
    if (c.causal) scores = where(places(c.keys) > places(c.queries).unsqueeze(1), -test::inf, scores);
    sg::manual_seed(7);
    const Tensor expected = matmul(dropout(softmax(scores, -1), c.p), x[2]);
    expected.backward(direction);
    Tensors gradients;
    for (const Tensor& input : x) {
      gradients.push_back(*input.grad());
      input.zero_grad();
    }

    sg::manual_seed(7);
    const Tensor actual = scaled_dot_product_attention(q, x[1], x[2], x[3], {.dropout_p = c.p, .is_causal = c.causal});
    test::check_close(actual, expected);
    actual.backward(direction);
    for (std::size_t i = 0; i < x.size(); ++i) test::check_grad(x[i], gradients[i]);
  }
}

TEST_CASE("a query that sees no key gives zeros, and no NaN") {
  const Tensor scores = test::leaf<double>({2, 2}, {1, 2, 3, 4});
  const Tensor values = test::leaf<double>({2, 1}, {10, 20});
  const Tensor y = scaled_dot_product_attention(scores, sg::eye<double>(2, Device{}), values,
                                                test::make<bool>({2, 1}, {1, 0}), {.scale = 1});
  test::check_close(y, {17.3105857863, 0});
  y[0].backward();
  test::check_grad(values, {0.26894142137, 0.73105857863});
  test::check_grad(scores, {-1.96611933241, 1.96611933241, 0, 0});
}

TEST_CASE("attention propagates NaN, and takes empty sequences") {
  const Tensor ones = sg::ones<double>({2, 1}, Device{});
  test::check_close(scaled_dot_product_attention(test::make<double>({2, 1}, {test::nan, 1}), ones, ones),
                    {test::nan, 1});

  const Tensor some = noise({2, 3});
  const Tensor none = noise({0, 3});
  for (const Tensor& y :
       {scaled_dot_product_attention(some, none, none), scaled_dot_product_attention(none, some, some)}) {
    test::check_equal(y, zeros_like(y));
    sum(y).backward();
    test::check_grad(some, zeros_like(some));
  }
  const Tensor no_batch = noise({0, 2, 3});
  sum(scaled_dot_product_attention(no_batch, some, some)).backward();
  test::check_grad(some, zeros_like(some));
}

#ifndef SG_TEST_CUDA
TEST_CASE("attention never holds all of its weights") {
  constexpr std::size_t length = 1024;
  const test::Tensor<float> x = sg::randn<float>({length, 2}).requires_grad_();
  const test::Threads one(1);
  const sg::MemoryStats before = sg::memory_stats();
  const auto up_to_the_peak = sg::empty<std::uint8_t>({before.peak_allocated - before.allocated});
  sum(scaled_dot_product_attention(x, x, x, {.is_causal = true})).backward();
  CHECK(sg::memory_stats().peak_allocated - before.peak_allocated < length * length * sizeof(float) / 4);
}
#endif

TEST_CASE("attention names what is wrong") {
  const Tensor x = noise({2, 3, 4});
  CHECK_ERROR(scaled_dot_product_attention(x, noise({2, 3, 5}), x), "[..., S, E]", "[2, 3, 5]");
  CHECK_ERROR(scaled_dot_product_attention(x, x, noise({2, 2, 4})), "[2, 2, 4]");
  CHECK_ERROR(scaled_dot_product_attention(noise({4}), x, x), "[4]");
  CHECK_ERROR(scaled_dot_product_attention(noise({3, 3, 4}), x, x), "scaled_dot_product_attention", "[3]", "[2]");
  CHECK_ERROR(scaled_dot_product_attention(x, x, x, noise({3, 4})), "mask [3, 4]", "[2, 3, 3]");
  CHECK_ERROR(scaled_dot_product_attention(x, x, x, {.dropout_p = 2}), "from 0 to 1, got 2");
}

}  // namespace attention_test
