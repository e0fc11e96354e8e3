#include <array>
#include <cmath>
#include <cstdint>
#include <string>

#include "optim/steps.hpp"

namespace rules_test {

using namespace test::steps;  // NOLINT(google-build-using-namespace)
namespace optim = sg::optim;

/// Follows the recorded path, moving on every few steps to a new optimizer that has only the saved state.
template <template <class, class> class Optimizer, class T = double>
void follow(const std::string& name, const typename Optimizer<T, test::Device>::Options& options, std::size_t count = 5,
            test::Tolerance tolerance = exacting) {
  test::Tensors<T> params = initial<T>(count);
  Optimizer<T, test::Device> optimizer(params, options);
  int steps = 0;
  const auto step = [&] {
    optimizer.step();
    if (steps++ % 7 != 0) return;
    Optimizer<T, test::Device> resumed(params);
    resumed.load_state_dict(optimizer.state_dict());
    optimizer = std::move(resumed);
  };
  check_path(name, params, step, tolerance);
}

/// A step that a scaler skips changes nothing, and the next is that of an optimizer which never saw it.
template <template <class, class> class Optimizer>
void check_skip() {
  const auto run = [](bool overflow) {
    test::Tensors<double> params = initial(2);
    Optimizer<double, test::Device> optimizer(params);
    sg::amp::GradScaler scaler;
    for (const double factor : {test::inf, 1.0, test::nan, 3.0}) {
      if (!overflow && !std::isfinite(factor)) continue;
      optimizer.zero_grad();
      scaler.scale(sum(params[0] * params[0]) + factor * sum(params[1] * params[1])).backward();
      CHECK(scaler.step(optimizer) == std::isfinite(factor));
      scaler.update();
    }
    return std::pair(flat(params), optimizer.state_dict());
  };
  const auto [values, state] = run(true);
  const auto [expected_values, expected_state] = run(false);
  CHECK(values == expected_values);
  check_same(state, expected_state);
}

constexpr optim::Betas betas{0.8, 0.9};

TEST_CASE("Sgd follows PyTorch") {
  follow<optim::Sgd>("sgd", {});
  follow<optim::Sgd>("sgd_momentum", {.lr = 0.05, .momentum = 0.9, .dampening = 0.25, .weight_decay = 0.1});
  follow<optim::Sgd>("sgd_nesterov",
                     {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true, .maximize = true});
}

TEST_CASE("Adam and AdamW follow PyTorch") {
  follow<optim::Adam>("adam", {});
  follow<optim::Adam>("adam_amsgrad", {0.05, betas, 1e-3, 0.1, true, true});
  follow<optim::Adam>("adam_decoupled", {0.05, betas, 1e-3, 0.1, false, false, true});
  follow<optim::AdamW>("adamw", {});
  follow<optim::AdamW>("adamw_amsgrad", {0.05, betas, 1e-3, 0.1, true});
  follow<optim::AdamW, float>("adamw_amsgrad", {0.05, betas, 1e-3, 0.1, true}, 5, test::tolerance_of<float>);
}

TEST_CASE("Adamax, NAdam and RAdam follow PyTorch") {
  follow<optim::Adamax>("adamax", {});
  follow<optim::Adamax>("adamax_options", {0.05, betas, 1e-3, 0.1, true});
  follow<optim::NAdam>("nadam", {});
  follow<optim::NAdam>("nadam_options", {0.05, betas, 1e-3, 0.1, 0.5, true});
  follow<optim::RAdam>("radam", {});
  follow<optim::RAdam>("radam_options", {0.05, betas, 1e-3, 0.1});
}

TEST_CASE("Adagrad, Adadelta and RMSprop follow PyTorch") {
  follow<optim::Adagrad>("adagrad", {});
  follow<optim::Adagrad>("adagrad_options", {0.05, 0.1, 0.1, 2, 1e-3});
  follow<optim::Adadelta>("adadelta", {});
  follow<optim::Adadelta>("adadelta_options", {0.05, 0.5, 1e-3, 0.1});
  follow<optim::RMSprop>("rmsprop", {});
  follow<optim::RMSprop>("rmsprop_options", {0.05, 0.9, 1e-3, 0.1, 0.5, true});
}

TEST_CASE("Adafactor and Muon follow PyTorch") {
  follow<optim::Adafactor>("adafactor", {});
  follow<optim::Adafactor>("adafactor_options",
                           {.lr = 0.4, .beta2_decay = -0.5, .eps = {0.5, 0.1}, .d = 1.1, .weight_decay = 0.1});
  follow<optim::Muon>("muon", {}, 2);
  follow<optim::Muon>("muon_options",
                      {.lr = 0.05, .nesterov = false, .ns_steps = 3, .adjust_lr_fn = optim::AdjustLr::match_rms_adamw},
                      2);
  CHECK_ERROR(optim::Muon(initial(3)), "Muon", "matrices", "[5]");
}

TEST_CASE("Lion and Lamb follow their papers") {
  follow<optim::Lion>("lion", {});
  follow<optim::Lion>("lion_options", {.lr = 0.05, .betas = {0.5, 0.8}, .weight_decay = 0.1});
  follow<optim::Lamb>("lamb", {});
  follow<optim::Lamb>("lamb_options", {0.05, betas, 1e-3, 0.1});
}

TEST_CASE("a skipped step leaves no trace in any kind of rule") {
  check_skip<optim::NAdam>();
  check_skip<optim::Lamb>();
  check_skip<optim::Adafactor>();
  check_skip<optim::Muon>();
}

TEST_CASE("Lbfgs follows PyTorch") {
  const auto check = [](const std::string& name, const optim::LbfgsOptions& options) {
    INFO(name);
    test::Tensors<double> params = initial(3);
    optim::Lbfgs optimizer(params, options);
    std::vector<double> path;
    for (int step = 0; step < 20; ++step) {
      const auto closure = [&] {
        optimizer.zero_grad();
        const test::Tensor<double> a = params[0] - noise(0, step / 4);
        const test::Tensor<double> b = params[1] - noise(1, step / 4);
        const test::Tensor<double> loss = sum(a * a + a * a * a * a / 8) + sum(3 * b * b + sin(b));
        loss.backward();
        return loss;
      };
      path.push_back(optimizer.step(closure).item());
      if (step % 7 != 0) continue;
      optim::Lbfgs resumed(params);
      resumed.load_state_dict(optimizer.state_dict());
      optimizer = std::move(resumed);
    }
    test::check_values(path, fixture()[name + ".path"].values, {1e-10, 1e-10});
    test::check_values(flat(params), fixture()[name + ".final"].values, {0, 1e-10});
  };
  constexpr auto wolfe = optim::LineSearch::strong_wolfe;
  check("lbfgs", {.lr = 0.25, .max_iter = 3, .history_size = 4});
  check("lbfgs_wolfe", {.max_iter = 2, .max_eval = 8, .history_size = 3, .line_search_fn = wolfe});
  check("lbfgs_short", {.lr = 0.01, .max_iter = 1, .max_eval = 8, .line_search_fn = wolfe});
  check("lbfgs_long", {.lr = 8, .max_iter = 1, .max_eval = 8, .history_size = 2, .line_search_fn = wolfe});
}

TEST_CASE("Lbfgs finds the minimum of Rosenbrock's function") {
  const auto x = test::leaf<double>({}, {-1.2});
  const auto y = test::leaf<double>({}, {1});
  optim::Lbfgs optimizer({x, y}, {.max_iter = 100, .line_search_fn = optim::LineSearch::strong_wolfe});
  optimizer.step([&] {
    optimizer.zero_grad();
    const test::Tensor<double> valley = y - x * x;
    const test::Tensor<double> loss = (1 - x) * (1 - x) + 100 * valley * valley;
    loss.backward();
    return loss.item();
  });
  test::check_close(x, {1}, {0, 1e-4});
  test::check_close(y, {1}, {0, 1e-4});
}

template <class T>
struct Signum {
  struct Options {
    sg::optim::Scalar lr = 1e-4;
    double momentum = 0.9;
    double weight_decay = 0;
    void describe(const sg::optim::OptionList& list) { list("momentum", momentum, {0, 1}); }
  };
  static constexpr std::array state{"momentum_buffer"};
  T lr, momentum;

  SG_HOST_DEVICE Signum(const Options& o, std::int64_t /*step*/) : lr(T(o.lr)), momentum(T(o.momentum)) {}

  template <class V>
  SG_HOST_DEVICE void operator()(V& param, V grad, V* s) const {
    s[0] = momentum * s[0] + (1 - momentum) * grad;
    param = s[0] > 0 ? param - lr : (s[0] < 0 ? param + lr : param);
  }
};

template <class T>
struct Bare {
  struct Options {
    double lr = 1;
  };
  T rate;

  SG_HOST_DEVICE Bare(const Options& o, std::int64_t step) : rate(T(o.lr / static_cast<double>(step))) {}

  SG_HOST_DEVICE void operator()(T& param, T grad, T* /*state*/) const {
    if (grad < 0) param -= rate * std::sqrt(-grad);
  }
};

TEST_CASE("a user's own rule gets decay, checks and saved state") {
  const auto p = with_grad({1, 1, 0}, {2, -1, 0});
  auto signum = optim::make_optimizer<Signum>(p, {.lr = 0.25, .momentum = 0.5, .weight_decay = 2});
  signum.step();
  test::check_equal(p, {0.75, 0.75, 0});
  test::check_equal(signum.state_dict().get<double>("state.0.momentum_buffer"), {2, 0.5, 0});
  CHECK(signum.state_dict().get<double>("param_groups.0.momentum").item() == 0.5);
  CHECK_ERROR(optim::make_optimizer<Signum>(p, {.momentum = 1}), "momentum", "below 1", "got 1");

  const auto q = with_grad({0}, {-16});
  optim::Optimizer<Bare, double, test::Device> bare(q);
  bare.step();
  bare.step();
  test::check_equal(q, {-6});
}

}  // namespace rules_test
