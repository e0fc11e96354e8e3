// Ways to hold memory that a tensor no longer owns, or that has changed. Expected values are arithmetic.
#include <span>
#include <thread>
#include <vector>

#include "support/tensors.hpp"

namespace lifetimes_test {

using Tensor = sg::Tensor<double>;
using Linear = sg::nn::Linear<double, sg::Cpu>;

TEST_CASE("An absent gradient throws, and one that was taken outlives zero_grad") {
  Tensor w = sg::ones<double>({2}).requires_grad_();
  CHECK_ERROR(*w.grad(), "grad", "backward");
  CHECK_ERROR(w.grad()->shape(), "grad", "backward");
  CHECK_ERROR(*sg::optim::Sgd(w).grad_norm(), "max_norm");
  sum(3 * w).backward();
  const auto& optional = w.grad();
  const Tensor& gradient = *w.grad();
  w.zero_grad();
  test::check_equal(*optional, {3, 3});
  test::check_equal(gradient, {3, 3});
}

TEST_CASE("A span keeps its elements alive") {
  Tensor y = sg::tensor<double>({{1, 2}, {3, 4}});
  const auto of_temporary = as_span(y.t().contiguous());
  const auto of_named = as_span(y);
  y = sg::zeros<double>({2, 2});
  CHECK(std::vector(of_temporary.begin(), of_temporary.end()) == std::vector<double>{1, 3, 2, 4});
  CHECK(of_named[3] == 4);
  CHECK_ERROR(as_writable_span(y.t().contiguous()), "writes would be lost");
}

TEST_CASE("Memory that others may write is read when it is used, and not later") {
  std::vector<double> buffer{1, 2, 3};
  Tensor own = sg::tensor(buffer);
  const std::span<double> into_own = as_writable_span(own);
  for (const bool borrowed : {true, false}) {
    const Tensor in = borrowed ? sg::from_span(std::span(buffer), {3}) : own;
    const Tensor w = sg::ones<double>({}).requires_grad_();
    const Tensor v = sg::ones<double>({3}).requires_grad_();
    const auto doubled = in * 2;
    const Tensor loss = sum(w * in) + dot(v, in);
    (borrowed ? buffer[0] : into_own[0]) = 5;
    test::check_equal(doubled, {2, 4, 6});
    loss.backward();
    test::check_grad(w, {6});
    test::check_grad(v, {1, 2, 3});
  }
}

TEST_CASE("A copy that stands in for a view of channels-last weights is never stale, and loses no write") {
  sg::nn::Conv2d<double, sg::Cpu> conv{2, 2, 3};
  sg::optim::Sgd opt(conv.parameters(), {.lr = 1});
  const Tensor flat = conv.weight.view({-1});
  const Tensor dense = conv.weight.contiguous();
  test::check_equal(flat, conv.weight.clone().flatten());
  CHECK_ERROR(dense.detach().fill_(7), "stands in for a view");
  sum(conv.weight).backward();
  opt.step();
  CHECK_ERROR(flat.to_vector(), "view");
  CHECK_ERROR(sum(dense), "view");
}

TEST_CASE("A parameter that is assigned through a reference to a tensor still trains") {
  const auto assign = [](Tensor& w, const Tensor& value) { w = value; };
  const Tensor other = sg::ones<double>({1, 2}).requires_grad_();
  for (const bool recorded : {false, true}) {
    Linear net{2, 1};
    assign(net.weight, recorded ? Tensor(other * 2) : sg::full<double>({1, 2}, 2));
    sg::optim::Sgd opt(net.parameters(), {.lr = 0.5});
    sum(net(sg::ones<double>({1, 2}))).backward();
    opt.step();
    test::check_equal(net.weight, {1.5, 1.5});
  }
}

TEST_CASE("An optimizer whose model's copy is being trained throws") {
  Linear a{2, 1};
  sg::optim::Sgd opt(a.parameters(), {.lr = 0.5});
  opt.step();  // no gradients anywhere is no mistake
  sg::nn::Sequential net{a};
  sum(net(sg::ones<double>({1, 2}))).backward();
  CHECK_ERROR(opt.step(), "copy");

  Linear b{2, 1};
  sg::optim::Sgd other(b.parameters(), {.lr = 0.5});
  auto train = [=]() mutable { sum(b(sg::ones<double>({1, 2}))).backward(); };
  train();
  CHECK_ERROR(other.step(), "copy");
}

TEST_CASE("Threads that share weights lose no gradient") {
  const Tensor w = sg::ones<double>({3}).requires_grad_();
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 2000; ++i) sum(w * 1).backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  test::check_grad(w, {8000, 8000, 8000});
}

}  // namespace lifetimes_test
