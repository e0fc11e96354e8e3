#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "optim/steps.hpp"
#include "support/threads.hpp"

namespace optimizer_test {

using namespace test::steps;  // NOLINT(google-build-using-namespace)
namespace optim = sg::optim;
using test::check_close;
using test::check_equal;
using test::Device;
using Tensor = test::Tensor<double>;
using Named = std::vector<std::pair<std::string, Tensor>>;

struct Tied {
  sg::nn::Parameter<double, Device> w{test::make<double>({}, {2})};
  SG_MODULE(w)

  Tensor forward(const Tensor& x) const {
    const Tensor hidden = w * x;
    return w * hidden;
  }
};

TEST_CASE("a learning rate may be a tensor") {
  const auto run = [](auto rate) {
    const Tensor p = with_grad({1, -2}, {0.5, 0.25});
    optim::AdamW optimizer(p, {.weight_decay = 2e-5});
    optimizer.set_lr(rate);
    optimizer.step();
    return std::pair(p, optimizer.state_dict());
  };
  const auto [still, state] = run(sg::zeros<float>({}, Device{}));
  check_equal(still, {1, -2});
  check_close(state.get<double>("state.0.exp_avg"), {0.05, 0.025});
  check_close(state.get<double>("state.0.exp_avg_sq"), {2.5e-4, 6.25e-5}, {1e-12});

  const Tensor rates = test::make<double>({2}, {0.05, -0.05});
  check_close(run(0.05).first, {0.949999001, -2.049997998});
  check_equal(run(rates[0]).first, run(0.05).first);
  check_equal(run(abs(rates[1])).first, run(0.05).first);
  check_equal(run(sg::full<double>({1, 1}, 0.05, sg::Cpu{1})).first, run(0.05).first);

  Tensor rate = rates[0].clone();
  optim::Sgd optimizer(with_grad({1}, {1}), {.lr = rate});
  optim::ExponentialLR(optimizer, 0.5).step();
  check_equal(rate, {0.05});
  rate.fill_(7);
  CHECK_ERROR(optimizer.set_lr(rates[1]), "Sgd", "lr", "-0.05");
  CHECK_ERROR(optimizer.set_lr(test::nan), "lr", "nan");
  CHECK_ERROR(optimizer.set_lr(rates), "one element", "[2]");
  CHECK_ERROR(optimizer.set_lr(1, 3), "group 3");
  CHECK(optimizer.lr() == 0.025);
}

TEST_CASE("invalid options are refused, at the start or when changed") {
  const Tensor p = with_grad({1}, {1});
  CHECK_ERROR(optim::Adam(p, {.lr = -1}), "Adam: lr must be at least 0", "-1");
  CHECK_ERROR(optim::Adam(p, {.betas = {0.9, 1}}), "beta2", "below 1");
  CHECK_ERROR(optim::AdamW(p, {.eps = test::nan}), "AdamW", "eps");
  CHECK_ERROR(optim::AdamW(p, {.weight_decay = test::inf}), "weight_decay", "finite");
  CHECK_ERROR(optim::Sgd(p, {.nesterov = true}), "nesterov needs momentum");
  CHECK_ERROR(optim::Lbfgs(p, {.history_size = 0}), "history_size", "at least 1");

  optim::Sgd optimizer(p, {.lr = 0.5});
  optimizer.options().momentum = -1;
  CHECK_ERROR(optimizer.step(), "momentum", "-1");
  check_equal(p, {1});
  optimizer.options().momentum = 0.5;
  optimizer.step();
  optimizer.options().lr *= 0.5;
  optimizer.step();
  check_equal(p, {0.125});
}

TEST_CASE("only distinct leaves can be optimized") {
  const Tensor p = test::leaf<double>({2}, {1, 2});
  CHECK_ERROR(optim::Sgd({p, p}), "listed twice");
  CHECK_ERROR(optim::Sgd({p, p.detach()}), "share memory");
  CHECK_ERROR(optim::Sgd(Tensor(p * 2)), "not a leaf");
  CHECK_ERROR(optim::Sgd(test::Tensors<double>{}), "no parameters");
  CHECK_ERROR(optim::Sgd(p.detach().expand({3, 2})), "[3, 2]", "expanded");
  optim::Sgd optimizer(p);
  CHECK_ERROR(optimizer.add_param_group(p), "listed twice");
  CHECK(optimizer.group_count() == 1);
}

TEST_CASE("a parameter with no gradient is not touched, and one with a zero gradient decays") {
  const Tensor absent = test::leaf<double>({1}, {1});
  const Tensor zero = with_grad({1}, {0});
  optim::AdamW optimizer(Named{{"absent", absent}, {"zero", zero}}, {.lr = 0.5, .weight_decay = 0.5});
  optimizer.step();
  check_equal(absent, {1});
  check_equal(zero, {0.75});
  CHECK(optimizer.state_dict().subset("state.absent.").empty());
  optimizer.zero_grad();
  CHECK(!zero.grad());
}

TEST_CASE("groups have their own options") {
  test::Tensors<double> params = initial();
  const Named named{{"body.0", params[0]},
                    {"body.1", params[1]},
                    {"head.bias", params[2]},
                    {"head.weight", params[3]},
                    {"gain", params[4]}};
  const optim::AdamWOptions options{0.05, {0.8, 0.9}, 1e-3, 0.1};
  optim::AdamW optimizer(named, options);
  optim::AdamWOptions* group = nullptr;
  SECTION("chosen by name") {
    CHECK_ERROR(optimizer.add_group({"head", "gai"}), "no parameter", "gai");
    group = &optimizer.add_group({"head", "gain"});
    CHECK_ERROR(optimizer.add_group({"gain"}), "gain", "already");
  }
  SECTION("chosen by a predicate") {
    CHECK_ERROR(optimizer.add_group([](const std::string& name) { return name.empty(); }), "no parameter");
    group = &optimizer.add_group([](const std::string& /*name*/, const Tensor& p) { return p.dim() != 2; });
  }
  SECTION("added later") {
    optimizer = optim::AdamW({params[0], params[1]}, options);
    group = &optimizer.add_param_group({params[2], params[3], params[4]});
  }
  group->lr = 0.1;
  group->weight_decay = 0;
  CHECK(optimizer.names(1).size() == 3);
  check_path("groups", params, [&] { optimizer.step(); });
}

TEST_CASE("optimizer state is matched by name") {
  const auto run = [](bool stop) {
    const Tensor a = test::leaf<double>({}, {1});
    const Tensor b = test::leaf<double>({}, {1});
    optim::Adam optimizer(Named{{"a", a}, {"b", b}}, {.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      if (step == 2) optimizer.set_lr(0.05);
      if (step == 2 && stop) {
        const sg::StateDict saved = optimizer.state_dict();
        optimizer = optim::Adam(Named{{"b", b}, {"a", a}});
        optimizer.load_state_dict(saved);
      }
      optimizer.zero_grad();
      Tensor(a * a - 3 * b).backward();
      optimizer.step();
    }
    return flat<double>({a, b});
  };
  test::check_values(run(true), {0.750999250819, 1.24999999917}, {0, 1e-11});
  CHECK(run(true) == run(false));
}

TEST_CASE("a failed load leaves an optimizer as it was") {
  const Tensor p = with_grad({1, 2}, {3, 4});
  optim::Adam optimizer(p);
  const sg::StateDict fresh = optimizer.state_dict();
  optimizer.step();
  sg::StateDict bad = optimizer.state_dict();
  optimizer.set_lr(0.5);
  optimizer.step();
  const sg::StateDict before = optimizer.state_dict();
  const char* cause = nullptr;
  SECTION("missing") { bad.erase(cause = "state.0.exp_avg_sq"); }
  SECTION("unexpected") { bad.set(cause = "state.1.step", sg::ones<std::int64_t>({})); }
  SECTION("of the wrong shape") { bad.set(cause = "state.0.exp_avg", sg::ones<double>({3})); }
  SECTION("of the wrong dtype") { bad.set(cause = "state.0.exp_avg", sg::ones<std::int64_t>({2})); }
  SECTION("a negative count") { bad.set(cause = "state.0.step", sg::full<std::int64_t>({}, -1)); }
  SECTION("an invalid option") { bad.set(std::string("param_groups.0.") + (cause = "beta1"), sg::ones<double>({})); }
  CHECK_ERROR(optimizer.load_state_dict(bad), "Adam", cause);
  check_same(optimizer.state_dict(), before);
  optimizer.load_state_dict(fresh);
  check_same(optimizer.state_dict(), fresh);
}

TEST_CASE("16-bit parameters have float state and master weights") {
  auto p = with_grad<sg::f16>({1, 1}, {0, 0x1p-13});
  optim::Adam optimizer(p);
  optimizer.step();
  const sg::StateDict state = optimizer.state_dict();
  CHECK(state.dtype("state.0.exp_avg_sq") == sg::Dtype::float32);
  check_close(state.get<double>("state.0.master"), {1, 0.999000081913}, {0, 6e-8});
  check_equal(p, {1, 1 - 0x1p-10});

  // Steps too small for 16 bits add up, through a reload, until the parameter itself is written.
  auto q = with_grad<sg::f16>({1, 1}, {1, 1});
  optim::Sgd sgd(q, {.lr = 0x1p-14});
  for (int step = 0; step < 16; ++step) {
    sgd.step();
    const sg::NoGrad no_grad;
    q.copy_(q.clone());
    sgd.load_state_dict(sgd.state_dict());
  }
  check_equal(q, {1 - 0x1p-10, 1 - 0x1p-10});
  q.detach()[1].fill_(4);
  sgd.step();
  check_equal(sgd.state_dict().get<float>("state.0.master"), {1 - 17 * 0x1p-14, 4 - 0x1p-14});
}

TEST_CASE("a weight that is used twice is stepped once") {
  const Tied original;
  Tied copy = original;
  copy.load_state_dict(original.state_dict());
  CHECK(copy.parameters().size() == 1);
  optim::Sgd optimizer(copy.parameters(), {.lr = 0.01});
  copy(test::make<double>({}, {3})).backward();
  test::check_grad(copy.parameters()[0], {12});
  optimizer.step();
  check_close(copy.parameters()[0], {1.88});
  check_equal(original.parameters()[0], {2});
}

TEST_CASE("a step throws on a parameter that is gone") {
  std::optional<Tied> net(std::in_place);
  optim::Sgd optimizer(net->parameters());
  Tied moved = std::move(*net);
  optimizer.step();
  moved = Tied{};
  CHECK_ERROR(optimizer.step(), "Sgd", "w", "destroyed or replaced");
}

TEST_CASE("a step between forward and backward is noticed") {
  const Tensor p = with_grad({1, 2}, {1, 1});
  const Tensor loss = sum(p * p);
  optim::Sgd(p).step();
  CHECK_ERROR(loss.backward(), "written in place");
}

TEST_CASE("a step gives the same bits in any layout, on any device and on any number of threads") {
  sg::manual_seed(1);
  const Tensor start = sg::randn<double>({7, 5001}, Device{});
  const Tensor gradient = sg::randn<double>({7, 5001}, Device{});
  const auto run = [&](Tensor p, int threads) {
    const test::Threads limit(threads);
    const Tensor empty = with_grad({}, {});
    const Tensor small = with_grad({1, 2, 3}, {3, 2, 1});
    p.requires_grad_();
    p.set_grad(gradient.to(p.device()));
    optim::Adam optimizer({small, empty, p});
    optimizer.step();
    optimizer.load_state_dict(optimizer.state_dict());
    optimizer.step({.max_value = 0.5});
    return flat<double>({p, small});
  };
  const std::vector<double> expected = run(start.clone(), 1);
  CHECK(expected != flat<double>({start, test::make<double>({3}, {1, 2, 3})}));
  CHECK((run(start.clone(), 2) == expected));
  CHECK((run(start.t().contiguous().t(), 3) == expected));
  CHECK((run(test::scattered(start), 3) == expected));
  if constexpr (std::is_same_v<Device, sg::Cpu>) CHECK((run(start.to(Device{1}), 2) == expected));
}

TEST_CASE("moments decay to zero and not to subnormals, and the floating-point mode is put back") {
  if constexpr (!std::is_same_v<Device, sg::Cpu>) SG_SKIP("subnormals are no slower on a GPU");
  const test::Threads limit(3);
  auto p = sg::ones<float>({60000}, Device{});
  p.requires_grad_();
  p.set_grad(sg::full<float>({60000}, 1e-20F, Device{}));
  optim::Adam optimizer(p);
  optimizer.step();
  CHECK((optimizer.state_dict().get<float>("state.0.exp_avg_sq").to_vector() == std::vector<float>(60000, 0)));
  const test::Tensor<float> squares = *p.grad() * *p.grad();
  for (const float value : {squares[0].item(), squares[59999].item()}) CHECK(std::fpclassify(value) == FP_SUBNORMAL);
}

TEST_CASE("Weight decay that is below the weights' precision still adds up") {
  const auto mean_after = [](double decay) {
    sg::manual_seed(0);
    const auto w = sg::full<float>({2048}, 0.3, test::Device{}).requires_grad_();
    sg::optim::AdamW opt(w, {.lr = 1e-4, .weight_decay = decay});
    for (int step = 0; step < 1000; ++step) {
      w.set_grad(randn_like(w));
      opt.step();
    }
    return mean(sg::cast<double>(w.detach())).item();
  };
  test::check_values({mean_after(0) - mean_after(1e-4)}, {0.3 * 1000 * 1e-4 * 1e-4}, {0.05, 0});
}

}  // namespace optimizer_test
