// Long runs, in which a difference of one bit anywhere reaches the weights: optimizers, schedules and three networks.
#pragma once

#include <cstdint>
#include <string>

#include "bits/hash.hpp"
#include "samegrad/data/transforms.hpp"
#include "samegrad/io.hpp"
#include "samegrad/models.hpp"

namespace bits {

inline constexpr int steps = 300;

template <class T>
struct UserRule {
  struct Options {
    sg::optim::Scalar lr = 1e-2;
  };
  static constexpr std::array state{"average"};
  T lr;

  UserRule(const Options& o, std::int64_t step) : lr(T(o.lr * 0.3 + o.lr / static_cast<double>(step))) {}
  template <class V>
  void operator()(V& param, V grad, V* s) const {
    s[0] = T(0.9) * s[0] + T(0.1) * grad;
    param -= lr * sg::optim::math::tanh(s[0]);
  }
};

/// From the tenth step on, half of the gradient is zero, so that state decays past the least normal number.
template <class T, class Make>
void descend(const char* name, const Make& make) {
  sg::manual_seed(0);
  const sg::Tensor<T> w = sg::randn<T>({19, 67}).requires_grad_();
  auto opt = make(w);
  Line line(name);
  for (int step = 0; step < steps; ++step) {
    const sg::Tensor<T> gradient = sg::randn<T>(w.shape());
    if (step >= 10) gradient.narrow(0, 0, 9).zero_();
    w.set_grad(gradient);
    opt.step({.max_norm = 20, .norm_type = step % 50 == 0 ? 2.5 : 2});
  }
  line.add(w);
  line.add(opt.state_dict());
}

inline void optimizers() {
  using namespace sg::optim;  // NOLINT(google-build-using-namespace)
#define DESCEND(T, ...) descend<T>(#T " " #__VA_ARGS__, [](const sg::Tensor<T>& w) { return __VA_ARGS__; })
  DESCEND(float, Sgd(w, {.lr = 0.01, .momentum = 0.7, .weight_decay = 0.1, .nesterov = true}));
  DESCEND(float, Adam(w, {.betas = {0.6, 0.99}, .weight_decay = 0.01, .amsgrad = true}));
  DESCEND(float, AdamW(w, {.betas = {0.6, 0.7}, .weight_decay = 1e-4}));
  DESCEND(double, AdamW(w));
  DESCEND(sg::bf16, AdamW(w));
  DESCEND(float, Adamax(w));
  DESCEND(float, NAdam(w));
  DESCEND(float, RAdam(w));
  DESCEND(float, Adagrad(w, {.lr_decay = 0.01}));
  DESCEND(float, Adadelta(w));
  DESCEND(float, RMSprop(w, {.momentum = 0.5, .centered = true}));
  DESCEND(float, Adafactor(w));
  DESCEND(float, Lion(w));
  DESCEND(float, Lamb(w));
  DESCEND(float, Muon(w));
  DESCEND(float, make_optimizer<UserRule>(w));
#undef DESCEND

  const sg::Tensor w = sg::randn<double>({37}).requires_grad_();
  Lbfgs lbfgs(w, {.max_iter = 40, .line_search_fn = LineSearch::strong_wolfe});
  lbfgs.step([&] {
    lbfgs.zero_grad();
    sg::Tensor loss = sum(cosh(3 * w) * square(flip(w, {0})) + sin(5 * w));
    loss.backward();
    return loss;
  });
  Line("Lbfgs").add(w);
}

inline void schedules() {
  using namespace sg::optim;  // NOLINT(google-build-using-namespace)
  const sg::Tensor w = sg::ones<float>({1}).requires_grad_();
  const auto follow = [&](const char* name, LRScheduler (*make)(OptimizerBase&)) {
    Sgd opt(w, {.lr = 0.37, .momentum = 0.9});
    LRScheduler schedule = make(opt);
    Line line(name);
    for (int step = 0; step < steps; ++step) {
      opt.step();
      schedule.step();
      line.add(opt.options().lr);
      line.add(opt.options().momentum);
    }
  };
#define FOLLOW(...) follow(#__VA_ARGS__, [](OptimizerBase& opt) -> LRScheduler { return __VA_ARGS__; })
  FOLLOW(StepLR(opt, 7, 0.93));
  FOLLOW(MultiStepLR(opt, {7, 19}, 0.93));
  FOLLOW(ExponentialLR(opt, 0.993));
  FOLLOW(LinearLR(opt, 0.13, 0.97, 290));
  FOLLOW(PolynomialLR(opt, 310, 1.3));
  FOLLOW(CosineAnnealingLR(opt, 310, 0.013));
  FOLLOW(CosineAnnealingWarmRestarts(opt, 37, 2, 0.013));
  FOLLOW(OneCycleLR(opt, 0.73, 310));
  FOLLOW(OneCycleLR(opt, 0.73, 310, {.anneal_strategy = Anneal::linear}));
  FOLLOW(LambdaLR(opt, [](std::int64_t step) { return 1 - 0.0013 * static_cast<double>(step); }));
#undef FOLLOW
}

inline void transforms() {
  sg::manual_seed(0);
  const sg::Tensor bytes = sg::randint<std::uint8_t>(0, 256, {3, 47, 61});
  const sg::Tensor floats = sg::data::normalize(bytes, {0.49, 0.48, 0.45}, {0.25, 0.24, 0.26});
  Line line("image transforms");
  for (int i = 0; i < 20; ++i) {
    line.add(sg::data::random_resized_crop(bytes, 11 + 3 * i));
    line.add(sg::data::random_resized_crop(floats, 11 + 3 * i));
    line.add(sg::data::random_horizontal_flip(sg::data::random_crop(bytes, 32, {.padding = 4})));
  }
}

struct Cnn {
  using P = sg::Mixed<sg::bf16>;
  sg::nn::Conv2d<P, sg::Cpu> first{3, 5, 3, {.padding = 1}}, second{5, 7, 3};
  sg::nn::BatchNorm2d<P, sg::Cpu> norm{5};
  sg::nn::Linear<P, sg::Cpu> head{7, 5};
  SG_MODULE(first, second, norm, head)

  sg::Tensor<float> forward(const sg::Tensor<float>& x) {
    const sg::Tensor images = sg::cast<sg::bf16>(x).reshape({-1, 3, 6, 6});
    return sg::cast<float>(head(dropout(second(max_pool2d(relu(norm(first(images))), 2)).flatten(1), 0.1)));
  }
};

struct Lstm {
  sg::nn::LSTM<float, sg::Cpu> cells{36, 9, {.batch_first = true}};
  sg::nn::Linear<float, sg::Cpu> head{9, 5};
  SG_MODULE(cells, head)

  sg::Tensor<float> forward(const sg::Tensor<float>& x) const {
    return head(cells(x.reshape({-1, 3, 36})).first.select(1, -1));
  }
};

struct Gpt {
  sg::models::Gpt<float, sg::Cpu> gpt{
      {.vocab_size = 5, .context = 6, .layers = 1, .heads = 2, .width = 18, .dropout = 0.1}};
  SG_MODULE(gpt)

  sg::Tensor<float> forward(const sg::Tensor<float>& x) const {
    return gpt(argmax(x.narrow(1, 0, 30).reshape({-1, 6, 5}), 2)).select(1, -1);
  }
};

/// A run saves in its middle if there is a file to `save`, and starts there if there is one to `resume`.
struct Run {
  std::string save;
  std::string resume;
};

template <class Net, class Strategy>
void train(const std::string& name, const Strategy& strategy, const Run& run) {
  sg::manual_seed(0);
  Net net;
  const sg::DataParallel dp(net, strategy, sg::parallel::Reproducible{});
  speaks = dp.rank() == 0;
  sg::optim::AdamW opt(net.parameters(), {.lr = 1e-2});
  sg::optim::CosineAnnealingLR schedule(opt, steps);
  sg::optim::Ema ema(net, {.decay = 0.9});
  const std::vector<sg::io::Part> parts{{"model", net}, {"optimizer", opt}, {"schedule", schedule}, {"ema", ema}};
  if (!run.resume.empty()) sg::io::load_checkpoint(run.resume + name, parts);
  for (int step = run.resume.empty() ? 0 : steps / 2; step < steps; ++step) {
    if (step == steps / 2 && !run.save.empty()) sg::io::save_checkpoint(run.save + name, parts, dp);
    const sg::Tensor all = sg::randn<float>({11, 108});
    const sg::Tensor x = dp.split(all.chunk(dp.size(), 0).at(static_cast<std::size_t>(dp.rank())).clone());
    opt.zero_grad();
    const sg::Tensor labels = argmax(x.narrow(1, 0, 5), 1);
    sg::cross_entropy(net(x), labels).backward();
    opt.step({.max_norm = 1});
    schedule.step();
    ema.update(net);
  }
  Line line(name);
  line.add(net.state_dict());
  line.add(opt.state_dict());
  line.add(ema.state_dict());
}

template <class Strategy>
void networks(const Strategy& strategy, const Run& run) {
  train<Cnn>("cnn", strategy, run);
  train<Lstm>("lstm", strategy, run);
  train<Gpt>("gpt", strategy, run);
}

}  // namespace bits
