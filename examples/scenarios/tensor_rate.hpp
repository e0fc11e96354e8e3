// The learning rate is an element of a tensor, and in the end a tensor that holds 0. ResNet-18 trains in f16 under a
// gradient scaler. PyTorch's multi-tensor AdamW refuses such a rate, while its SGD takes it.
#pragma once

#include "../progress.hpp"
#include "findings.hpp"
#include "samegrad/models.hpp"

namespace scenario {

struct TensorRateOptions {
  std::int64_t epochs = 200;  ///< of one batch each
  std::int64_t batch = 128;
  std::int64_t width = 64;
  double init_scale = 65536;
  bool as_number = false;  ///< reads each rate out of its tensor first, which must change nothing
  bool progress = false;
};

/// Rounding in f16 soon grows at these rates, so runs stay equal only under the policy `Reproducible`.
template <class D>
Findings tensor_rate(const TensorRateOptions& options, const auto& strategy, const auto&... policies) {
  sg::models::ResNet18<sg::Mixed<sg::f16>, D> net{{.num_classes = 10, .width = options.width}};
  const sg::DataParallel dp(net, strategy, policies...);
  sg::optim::AdamW opt(net.parameters(), {.weight_decay = 2e-5});
  sg::amp::GradScaler scaler({.init_scale = options.init_scale});
  const sg::Tensor rates = abs(sg::normal<float>(0.05, 0.01, {options.epochs}, D{}));
  example::Progress progress("tensor_rate", options.epochs + 1, "images", options.progress);

  Findings found;
  const auto train = [&](const sg::Tensor<float, D>& rate) {
    if (options.as_number) {
      opt.set_lr(rate.item());
    } else {
      opt.set_lr(rate);
    }
    const auto x = sg::cast<sg::f16>(sg::randn<float>({options.batch, 3, 32, 32}, D{}));
    const auto y = sg::one_hot<float>(sg::randint<std::int64_t>(0, 10, {options.batch}, D{}), 10);
    opt.zero_grad();
    const sg::Tensor loss = sg::cross_entropy(dp(own_rows(dp, x)), dp.split(own_rows(dp, y)));
    scaler.scale(loss).backward();
    found["stepped"].push_back(scaler.step(opt) ? 1 : 0);
    scaler.update();
    found["rate"].push_back(opt.lr());
    found["loss"].push_back(loss.item());
    progress.step(options.batch, loss);
  };
  for (std::int64_t epoch = 0; epoch < options.epochs; ++epoch) train(rates[epoch]);

  const std::vector<double> weights = values_of(net.parameters());
  train(sg::zeros<float>({}, D{}));
  found["weights changed at rate 0"] = {count_changes(weights, net.parameters())};
  return found;
}

}  // namespace scenario
