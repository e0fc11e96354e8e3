#include <cmath>
#include <vector>

#include "optim/steps.hpp"
#include "parallel/strategies.hpp"

namespace grad_scaler_test {

namespace optim = sg::optim;
using sg::amp::GradScaler;
using test::check_close;
using test::check_equal;
using test::Device;
using Tensor = test::Tensor<double>;

void backward(GradScaler& scaler, const Tensor& p, const std::vector<double>& gradient) {
  scaler.scale(sum(p * test::make<double>(p.shape(), gradient))).backward();
}

/// One whole step; true unless it was skipped.
bool step(GradScaler& scaler, optim::Sgd<double, Device>& optimizer, const Tensor& p, double gradient) {
  optimizer.zero_grad();
  backward(scaler, p, {gradient});
  const bool stepped = scaler.step(optimizer);
  scaler.update();
  return stepped;
}

TEST_CASE("clipping sees true gradients, whether or not they were unscaled") {
  const Tensor p = test::leaf<double>({2}, {0, 0});
  optim::Sgd optimizer(p, {.lr = 1});
  GradScaler scaler;
  backward(scaler, p, {1, 1});
  backward(scaler, p, {2, 3});
  test::check_grad(p, {3 * 65536, 4 * 65536});
  SECTION("within the step") {
    CHECK(scaler.step(optimizer, {.max_norm = 1}));
    check_close(*optimizer.grad_norm(), {5});
  }
  SECTION("after unscaling") {
    scaler.unscale_(optimizer);
    scaler.unscale_(optimizer);
    test::check_grad(p, {3, 4});
    check_close(optim::clip_grad_norm_(p, 1), {5});
    CHECK(scaler.step(optimizer));
  }
  SECTION("without unscaling") {
    check_close(optim::clip_grad_norm_(p, 1), {5});
    CHECK(scaler.step(optimizer));
  }
  check_close(p, {-3 / 5.000001, -4 / 5.000001});
}

TEST_CASE("clipping by value allows for the scale, and does not hide an overflow") {
  for (const bool unscale : {false, true}) {
    const Tensor p = test::leaf<double>({2}, {0, 0});
    optim::Sgd optimizer(p, {.lr = 1});
    GradScaler scaler;
    for (const double gradient : {test::inf, -4.0}) {
      optimizer.zero_grad();
      backward(scaler, p, {1, gradient});
      if (unscale) scaler.unscale_(optimizer);
      optim::clip_grad_value_(p, 2);
      CHECK(scaler.step(optimizer) == std::isfinite(gradient));
      scaler.update();
    }
    check_equal(p, {-1, 2});
  }
}

TEST_CASE("a step reports its skip, and the schedule waits") {
  for (const bool guarded : {false, true}) {
    const Tensor p = test::leaf<double>({}, {1});
    optim::Sgd optimizer(p, {.lr = 0.5});
    optim::ExponentialLR scheduler(optimizer, 0.5);
    GradScaler scaler;
    for (const double gradient : {test::inf, 1.0, 1.0}) {
      const bool stepped = step(scaler, optimizer, p, gradient);
      CHECK(stepped == std::isfinite(gradient));
      if (stepped || !guarded) scheduler.step();
    }
    check_equal(p, {0.25});
    CHECK(scaler.get_scale() == 32768);

    // An epoch's schedule moves on though the epoch's last step, the first after a reload, was skipped.
    step(scaler, optimizer, p, 1);
    scheduler.load_state_dict(scheduler.state_dict());
    step(scaler, optimizer, p, test::inf);
    scheduler.step();
    CHECK(scheduler.last_epoch() == 3);
  }
}

TEST_CASE("the scale has a floor and a ceiling, and grows after a run of good steps") {
  const Tensor p = test::leaf<double>({}, {1});
  optim::Sgd optimizer(p, {.lr = 0.5});
  GradScaler scaler({.growth_interval = 3});
  for (int i = 0; i < 200; ++i) step(scaler, optimizer, p, test::nan);
  CHECK(scaler.get_scale() == 1);
  CHECK(step(scaler, optimizer, p, 1));
  check_equal(p, {0.5});

  GradScaler resumed;
  resumed.load_state_dict(scaler.state_dict());
  step(resumed, optimizer, p, 1);
  CHECK(resumed.get_scale() == 1);
  step(resumed, optimizer, p, 1);
  CHECK(resumed.get_scale() == 2);

  GradScaler high({.init_scale = 0x1p127, .growth_interval = 1});
  step(high, optimizer, p, 0);
  CHECK(high.get_scale() == 0x1p127);
}

TEST_CASE("each optimizer under a scaler skips by itself") {
  const Tensor a = test::leaf<double>({}, {1});
  const Tensor b = test::leaf<double>({}, {1});
  optim::Sgd first(a, {.lr = 1});
  optim::Sgd second(b, {.lr = 1});
  GradScaler scaler;
  backward(scaler, a, {test::inf});
  const auto skipped = scaler.step(first);
  backward(scaler, b, {3});
  CHECK(scaler.step(second));
  scaler.update();
  CHECK(!skipped);
  check_equal(a, {1});
  check_equal(b, {-2});
  CHECK(scaler.get_scale() == 32768);
}

TEST_CASE("all ranks skip together when one row overflows", "[ranks]") {
  for (const test::Strategy& strategy : test::strategies()) {
    INFO(strategy);
    sg::nn::Linear<double, Device> layer{1, 1, {.bias = false}};
    layer.weight.detach().fill_(1);
    sg::DataParallel dp(layer, strategy);
    optim::Sgd optimizer(layer.parameters(), {.lr = 0.5});
    optim::ExponentialLR scheduler(optimizer, 0.5);
    optim::Ema ema(layer, {.decay = 0.5});
    GradScaler scaler;
    for (const double last : {test::inf, 1.0, 1.0}) {
      optimizer.zero_grad();
      scaler.scale(mean(dp(strategy.own_rows(test::make<double>({4, 1}, {1, 1, 1, last}))))).backward();
      CHECK(scaler.step(optimizer) == std::isfinite(last));
      scaler.update();
      scheduler.step();
      ema.update(layer);
    }
    check_equal(layer.weight, {0.25});
    check_equal(ema.state_dict().get<double>("weight"), {0.5});
    CHECK(scaler.get_scale() == 32768);
  }
}

TEST_CASE("misuse of a scaler is refused") {
  const Tensor p = test::leaf<double>({}, {1});
  optim::Sgd optimizer(p, {.lr = 1});
  GradScaler scaler;
  backward(scaler, p, {2});
  double expected = 1;
  SECTION("a plain step") { CHECK_ERROR(optimizer.step(), "Sgd", "scaled", "scaler.step"); }
  SECTION("an update with no step") { CHECK_ERROR(scaler.update(), "no step"); }
  SECTION("another scaler") { CHECK_ERROR(GradScaler().step(optimizer), "scale(loss)"); }
  SECTION("a loss that was not scaled") {
    optimizer.zero_grad();
    sum(p).backward();
    CHECK_ERROR(scaler.step(optimizer), "scale(loss)");
  }
  SECTION("scaled and plain gradients added up") {
    sum(p).backward();
    CHECK_ERROR(scaler.step(optimizer), "different loss scales");
  }
  SECTION("a missing update") {
    scaler.step(optimizer);
    expected = -1;
    optimizer.zero_grad();
    backward(scaler, p, {2});
    CHECK_ERROR(scaler.step(optimizer), "update");
  }
  SECTION("gradients from before the last update") {
    scaler.step(optimizer);
    expected = -1;
    scaler.update();
    CHECK_ERROR(scaler.step(optimizer), "zero_grad");
    CHECK_ERROR(optim::clip_grad_norm_(p, 1), "zero_grad");
  }
  SECTION("bad options and state") {
    CHECK_ERROR(GradScaler({.init_scale = 0}), "init_scale");
    CHECK_ERROR(GradScaler({.backoff_factor = 1}), "backoff_factor");
    sg::StateDict state = scaler.state_dict();
    state.set("scale", sg::full<double>({}, test::nan));
    CHECK_ERROR(scaler.load_state_dict(state), "scale", "nan");
    CHECK(scaler.get_scale() == 65536);
  }
  check_equal(p, {expected});
}

TEST_CASE("a disabled scaler passes everything through") {
  const Tensor p = test::leaf<double>({}, {1});
  optim::Sgd optimizer(p, {.lr = 1});
  GradScaler scaler({.enabled = false});
  CHECK(step(scaler, optimizer, p, 3));
  test::check_grad(p, {3});
  check_equal(p, {-2});
  CHECK(scaler.get_scale() == 1);
}

TEST_CASE("a scaler rescues gradients too small for f16, and mixed layers see new weights") {
  sg::nn::Linear<sg::Mixed<sg::f16>, Device> layer{1, 1, {.bias = false}};
  const auto x = test::make<sg::f16>({1, 1}, {1});
  sg::StateDict state;
  for (const float weight : {1.F, 2.F}) {
    state.set("weight", sg::full<float>({1, 1}, weight));
    layer.load_state_dict(state);
    check_equal(layer(x), {weight});
  }

  optim::Sgd optimizer(layer.parameters(), {.lr = 0x1p30});
  const auto loss = [&] { return test::Tensor<float>(sum(sg::cast<float>(layer(x))) * 0x1p-30F); };
  loss().backward();
  optimizer.step();
  check_equal(layer(x), {2});

  GradScaler scaler;
  optimizer.zero_grad();
  scaler.scale(loss()).backward();
  CHECK(scaler.step(optimizer));
  check_equal(layer(x), {1});
}

}  // namespace grad_scaler_test
