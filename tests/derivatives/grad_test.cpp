// `autograd::grad`, `create_graph` and `func`. Expected values are arithmetic, or finite differences.
#include <cmath>
#include <vector>

#include "parallel/strategies.hpp"

namespace grad_test {

using sg::autograd::grad;
using test::check_close;
using test::check_equal;
using test::Device;
using test::leaf;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

Tensor slope(const Tensor& y, const Tensor& x) { return grad(sum(y), {x}, {.create_graph = true})[0]; }

TEST_CASE("grad gives gradients by any tensors, and writes no .grad()") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const Tensor w = leaf<double>({}, {3});
  const Tensor h = x * w;
  const Tensor y = h * h;
  const Tensors all = grad(sum(y), {x, h, w, x}, {.retain_graph = true});
  check_equal(all[0], {18, 36});
  check_equal(all[1], {6, 12});
  check_equal(all[2], {30});
  all[0].zero_();
  check_equal(all[3], {18, 36});
  CHECK(!(x.grad() || w.grad() || all[1].requires_grad()));

  const Tensor seed = test::make<double>({2}, {1, 10});
  check_equal(grad({y, h}, x, {.grad_outputs = {seed, seed}, .retain_graph = true})[0], {21, 390});
  check_equal(grad(y, y, {.grad_outputs = seed})[0], seed);
  check_equal(grad(y, {h}, {.grad_outputs = seed})[0], {6, 120});
  CHECK_ERROR(grad(sum(y), {x}), "retain_graph");
  check_equal(grad(sum(h), {x})[0], {3, 3});  // the pass to `h` did not go through it
}

TEST_CASE("grad takes a module's parameters, and inputs of another dtype") {
  sg::nn::Linear<sg::Mixed<sg::bf16>, Device> net{2, 1};
  const auto x = leaf<sg::bf16>({1, 2}, {1, 2});
  check_equal(grad(sg::cast<float>(sum(net(x))), net.parameters())[0], {1, 2});
  const auto by_input = grad(sum(square(sg::cast<float>(x))), {x}, {.create_graph = true})[0];
  check_equal(grad(sum(by_input * by_input), {x})[0], {8, 16});
}

TEST_CASE("grad names its mistakes") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const Tensor unused = leaf<double>({1}, {0});
  CHECK_ERROR(grad(sum(x), {x, unused}), "input 1", "allow_unused");
  for (const bool create_graph : {false, true}) {
    CHECK(!grad(sum(x), {x, unused}, {.create_graph = create_graph, .allow_unused = true})[1].defined());
  }
  CHECK_ERROR(grad(x * 2, {x}), "[2]", "grad_outputs");
  CHECK_ERROR(grad(x * 2, {x}, {.grad_outputs = unused}), "[2]", "[1]");
  CHECK_ERROR(grad(x * 2, {x}, {.grad_outputs = {x, x}}), "2 grad_outputs for 1");
  CHECK_ERROR(grad(sum(x), {x.detach()}), "input 0", "requires_grad_");
  CHECK_ERROR(grad(sum(x.detach()), {x}), "does not require a gradient");
  const Tensor y = sum(x * x);
  x.detach().add_(1);
  CHECK_ERROR(grad(y, {x}, {.create_graph = true}), "written in place");
}

TEST_CASE("Derivatives go to any order") {
  const Tensor x = leaf<double>({2}, {0, 0.5});
  Tensor y = x * exp(2 * x);
  for (int n = 1; n <= 7; ++n) {
    y = slope(y, x);
    check_close(y, std::pow(2, n - 1) * (n + 2 * x) * exp(2 * x));
  }
  // The fourth derivatives of a fourth power, through a product, a convolution and an index.
  const Tensor one = leaf<double>({1, 1, 1, 1}, {1.5});
  const auto first = sg::zeros<std::int64_t>({1}, Device{});
  for (Tensor z : {matmul(matmul(one, one), matmul(one, one)), conv2d(conv2d(one, one), conv2d(one, one)),
                   Tensor(pow(index_select(max_pool2d(one, 1), 0, first), 4)), prod(one.expand({1, 1, 4, 1}))}) {
    for (int n = 0; n < 4; ++n) z = slope(z, one);
    check_close(z, {24});
  }
}

TEST_CASE("Second derivatives are right where the first are zero") {
  const auto hessian = [](const auto& f, const std::vector<double>& at) {
    return sg::func::hessian(f, test::make<double>({std::ssize(at)}, at));
  };
  check_close(hessian([](const Tensor& x) { return sum(square(exp(x) - 1)); }, {0}), {2});
  check_close(hessian([](const Tensor& x) { return mse_loss(sin(x), zeros_like(x)); }, {0}), {2});
  check_close(hessian([](const Tensor& x) { return prod(x); }, {0, 0, 3}), {0, 3, 0, 3, 0, 0, 0, 0, 0});
  check_close(hessian([](const Tensor& x) { return norm(x); }, {0, 2}), {0.5, 0, 0, 0});
  check_close(hessian([](const Tensor& x) { return var(x); }, {1, 1}), {1, -1, -1, 1});
  check_close(hessian([](const Tensor& x) { return logaddexp(x[0], x[1]); }, {1, 1}), {0.25, -0.25, -0.25, 0.25});
  check_close(hessian([](const Tensor& x) { return pow(x[0], x[1]); }, {2, 0}),
              {0, 0.5, 0.5, std::pow(std::log(2), 2)});
  // A branch that is not taken spoils no order.
  check_close(hessian([](const Tensor& x) { return sum(where(x > 0, sqrt(x), x * x)); }, {-1, 4}),
              {2, 0, 0, -1.0 / 32});
}

TEST_CASE("A derivative that is constant by pieces gives zeros, as in PyTorch") {
  const Tensor x = leaf<double>({2}, {-1, 2});
  check_equal(grad(sum(slope(relu(x), x)), {x})[0], {0, 0});
}

TEST_CASE("A hidden key that is NaN reaches no second derivative") {
  sg::manual_seed(0);
  const Tensor q = sg::randn<double>({2, 3}, Device{}).requires_grad_();
  const Tensor keys = sg::randn<double>({3, 3}, Device{});
  keys[2].fill_(test::nan);
  const auto second = [&](const Tensor& y) { return grad(sum(square(slope(y * y, q))), {q})[0]; };
  const Tensor seen = keys.slice(0, 0, 2);
  check_close(second(scaled_dot_product_attention(q, keys, keys, sg::arange<double>(3, Device{}) < 2)),
              second(scaled_dot_product_attention(q, seen, seen)));
}

TEST_CASE("backward with create_graph leaves a gradient that can be differentiated, and leaks nothing") {
  const std::size_t before = sg::memory_stats(Device{}).allocated;
  {
    const Tensor x = sg::full<double>({1 << 13}, 2, Device{}).requires_grad_();
    for (int pass = 0; pass < 2; ++pass) sum(x * x * x).backward({.create_graph = true});
    check_equal(x.grad()->select(0, 0), {24});
    check_equal(grad(sum(*x.grad()), {x}, {.retain_graph = true})[0][0], {24});
  }
  CHECK(sg::memory_stats(Device{}).allocated == before);
}

TEST_CASE("A scaled loss keeps its scale under create_graph") {
  const Tensor w = leaf<double>({}, {3});
  sg::optim::Sgd opt(w, {.lr = 0.5});
  sg::amp::GradScaler scaler;
  scaler.scale(w * w).backward({.create_graph = true});
  CHECK_ERROR(opt.step(), "scaled loss");
  CHECK(scaler.step(opt));
  check_equal(w, {0});
}

TEST_CASE("func gives Jacobians and their products") {
  const Tensor x = test::make<double>({2}, {1, 2});
  const Tensor v = test::make<double>({2}, {1, -1});
  const auto f = [](const auto& t) { return sg::stack({t[0] * t[1], t[1] * t[1], t[0] + 0}); };
  const auto cubes = [](const auto& t) { return sum(t * t * t); };
  const auto [value, tangent] = sg::func::jvp(f, x, v);
  check_equal(value, {2, 4, 1});
  check_equal(tangent, {1, -4, 1});
  CHECK(!(value.requires_grad() || tangent.requires_grad() || x.requires_grad()));
  check_equal(sg::func::vjp(f, x, value).second, {5, 18});
  const auto pull = sg::func::vjp(f, x).second;
  check_equal(pull(value) + pull(value), {10, 36});
  check_equal(sg::func::jacobian(f, x), test::make<double>({3, 2}, {2, 1, 0, 4, 1, 0}));
  check_equal(sg::func::hessian(cubes, x), test::make<double>({2, 2}, {6, 0, 0, 12}));
  check_equal(sg::func::hvp(cubes, x, v).first, {9});
  check_equal(sg::func::hvp(cubes, x, v).second, {6, -12});
  check_equal(sg::func::hessian([](const Tensor& t) { return sum(t); }, x), {0, 0, 0, 0});
  check_equal(sg::func::jvp([&](const Tensor& /*t*/) { return v; }, x, v).second, {0, 0});
  const sg::NoGrad no_grad;
  check_equal(sg::func::jvp(f, x, v).second, tangent);
  check_equal(sg::func::hvp(cubes, x, v).second, {6, -12});
  CHECK_ERROR(sg::func::jvp(f, x, f(x)), "jvp", "[3]", "[2]");
  CHECK_ERROR(sg::func::hvp(f, x, v), "hvp", "one element");
}

TEST_CASE("func composes, and its results reach what the function uses") {
  const Tensor x = leaf<double>({}, {2});
  const Tensor w = leaf<double>({}, {3});
  const Tensor one = ones_like(x);
  const auto f = [&](const Tensor& t) { return w * t * t * t; };
  const auto first = [&](const Tensor& t) { return sg::func::jvp(f, t, one).second; };
  check_equal(sg::func::jvp(first, x.detach(), one).second, {36});
  first(x).backward();
  test::check_grad(w, {12});
  test::check_grad(x, {36});
  check_equal(sg::func::jacobian([&](const Tensor& t) { return t * x; }, x), {2});  // `x` itself is a constant there
}

TEST_CASE("gradgradcheck finds a second derivative that is wrong") {
  const auto half_known = [](const Tensor& x) {
    return sg::custom_op("square", square(x.detach()), {x}, {x.detach()},
                         [](const Tensor& g, const Tensors& saved) { return Tensors{2 * g * saved[0]}; },
                         {.differentiable = true});
  };
  CHECK(sg::gradcheck(half_known, leaf<double>({1}, {3})));
  CHECK_ERROR(sg::gradgradcheck(half_known, leaf<double>({1}, {3})), "gradgradcheck", "finite differences");
}

struct NoWeights {
  SG_MODULE()
};

TEST_CASE("A gradient by a rank's own rows is given, but cannot be differentiated", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    NoWeights model;
    const sg::DataParallel dp(model, s);
    const Tensor own = s.own_rows(sg::arange<double>(9, Device{})).clone().requires_grad_();
    const auto loss = [&] { return sum(pow(dp.split(own), 3)); };
    check_close(grad(loss(), {own})[0], 3 * own * own);
    if (s.ranks > 1) {
      CHECK_ERROR(grad(loss(), {own}, {.create_graph = true}), "split first");
    } else {
      check_close(grad(sum(slope(loss(), own)), {own})[0], 6 * own);
    }
  }
}

TEST_CASE("BatchNorm by shard has second derivatives") {
  NoWeights model;
  const sg::DataParallel dp(model, test::local(2), sg::parallel::PerShardBatchNorm{});
  sg::manual_seed(0);
  CHECK(sg::gradgradcheck(
      [&](const Tensor& x) { return sg::gather(batch_norm(dp.split(x), {}, {}, {}, {}, {.training = true})); },
      sg::randn<double>({7, 2}, Device{}).requires_grad_()));
}

}  // namespace grad_test
