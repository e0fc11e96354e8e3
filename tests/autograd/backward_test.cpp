#include <cstddef>
#include <optional>
#include <thread>

#include "support/tensors.hpp"

namespace backward_test {

using test::check_grad;
using test::leaf;
using test::make;
using Tensor = test::Tensor<double>;

TEST_CASE("gradients are absent until backward reaches a leaf, and then accumulate") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const Tensor unused = leaf<double>({2}, {3, 4});
  CHECK_FALSE(x.grad());
  sum(x * unused.detach()).backward();
  check_grad(x, {3, 4});
  CHECK_FALSE(unused.grad());

  const Tensor held = *x.grad();
  sum(x).backward();
  check_grad(x, {4, 5});
  test::check_equal(held, {3, 4});

  x.zero_grad();
  CHECK_FALSE(x.grad());
  sum(x * 0).backward();
  check_grad(x, {0, 0});
}

TEST_CASE("a value used twice gets both gradients") {
  const Tensor x = leaf<double>({}, {3});
  const Tensor square = x * x;
  const Tensor left = square + x;
  const Tensor right = square * x;
  (left * right).backward();  // x^5 + x^4
  check_grad(x, {5 * 81 + 4 * 27});
  CHECK(x.is_leaf());
  CHECK_FALSE(square.is_leaf());
}

TEST_CASE("no two gradients share memory") {
  const Tensor a = leaf<double>({2}, {1, 2});
  const Tensor b = leaf<double>({2}, {3, 4});
  const Tensor seed = make<double>({2}, {5, 6});
  (a + b).backward(seed);
  a.grad()->zero_();
  check_grad(b, {5, 6});
  b.set_grad(seed);
  b.grad()->zero_();
  test::check_equal(seed, {5, 6});
  b.set_grad(std::nullopt);
  CHECK_FALSE(b.grad());
}

TEST_CASE("a second backward needs retain_graph") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const Tensor loss = sum(x * x);
  loss.backward({.retain_graph = true});
  loss.backward();
  check_grad(x, {4, 8});
  CHECK_ERROR(loss.backward(), "backward", "retain_graph");
  check_grad(x, {4, 8});
}

TEST_CASE("backward frees what was saved, even while the loss lives") {
  const sg::Tensor x = sg::ones<double>({1 << 14}).requires_grad_();
  const std::size_t before = sg::memory_stats().allocated;
  const sg::Tensor loss = sum(sg::Tensor(x * x) * x);
  CHECK(sg::memory_stats().allocated > before);
  loss.backward();
  x.zero_grad();
  CHECK(sg::memory_stats().allocated == before);
}

TEST_CASE("backward refuses a saved tensor that was written") {
  const Tensor w = leaf<double>({2}, {3, 4});
  const Tensor x = make<double>({2}, {1, 2});
  const Tensor loss = sum(x * w);
  SECTION("directly") { x *= 2; }
  SECTION("through a view") { x[1] *= 2; }
  SECTION("through a detached alias") { x.detach().fill_(5); }
  CHECK_ERROR(loss.backward(), "backward", "mul", "[2]", "written in place");
  CHECK_FALSE(w.grad());
}

TEST_CASE("backward refuses weights that were updated after the forward pass") {
  const Tensor w = leaf<double>({2}, {3, 4});
  const Tensor loss = sum(w * w);
  {
    const sg::NoGrad no_grad;
    w -= 1;
  }
  CHECK_ERROR(loss.backward(), "mul", "written in place");
}

TEST_CASE("a frozen leaf gets no gradient") {
  const Tensor x = leaf<double>({}, {2});
  const Tensor y = leaf<double>({}, {3});
  x.requires_grad_(false);
  (x * y).backward();
  CHECK_FALSE(x.grad());
  x.requires_grad_();
  (x * y).backward();
  check_grad(x, {3});
  check_grad(y, {4});
}

TEST_CASE("NoGrad holds for its own scope and thread") {
  const Tensor x = leaf<double>({}, {2});
  {
    const sg::NoGrad no_grad;
    CHECK_FALSE((x * x).requires_grad());
    bool recorded_elsewhere = false;
    std::thread([&] { recorded_elsewhere = sg::is_grad_enabled(); }).join();
    CHECK(recorded_elsewhere);
    const sg::EnableGrad enable_grad;
    CHECK((x * x).requires_grad());
  }
  CHECK(sg::is_grad_enabled());
}

TEST_CASE("a deep graph runs, and is destroyed, without recursion") {
  constexpr int depth = 100000;
  const sg::Tensor x = sg::zeros<double>({}).requires_grad_();
  sg::Tensor y = x;
  for (int i = 0; i < depth; ++i) y = y + x;
  y.backward();
  CHECK(x.grad()->item() == depth + 1);
}

TEST_CASE("backward refuses what it cannot differentiate") {
  const Tensor x = leaf<double>({2}, {1, 2});
  CHECK_ERROR(x.backward(), "backward", "one element", "[2]");
  CHECK_ERROR(sum(x.detach()).backward(), "backward", "does not require a gradient");
  CHECK_ERROR(x.backward(make<double>({1}, {1})), "backward", "[1]", "[2]");
  CHECK_ERROR(x.set_grad(make<double>({3}, {1, 2, 3})), "set_grad", "[3]", "[2]");
  CHECK_ERROR((x * x).requires_grad_(false), "requires_grad_", "not a leaf");
}

}  // namespace backward_test
