// The inputs of a fixed layer are trained, each by its own Adam. The result seems to depend on the batch size, and the
// cause is not rounding: a mean divides each gradient by the batch size, which moves it against Adam's eps.
#pragma once

#include <algorithm>

#include "findings.hpp"

namespace scenario {

/// `problem` holds the layer's "weight" and "bias", the samples "x" and their targets "y". With no reduction, each
/// row's mean is a loss of its own.
template <class D>
Findings per_sample(const sg::StateDict& problem, sg::Reduction reduction, std::int64_t batch, int epochs,
                    const auto& strategy) {
  using Tensor = sg::Tensor<double, D>;
  const Tensor targets = problem.get<double>("y").to(D{});
  const std::int64_t count = targets.size(0);
  sg::nn::Linear<double, D> layer{problem.shape("x")[1], targets.size(1)};
  layer.load_state_dict(problem.renamed([](const std::string& key) { return key == "x" || key == "y" ? "" : key; }));
  const sg::DataParallel dp(layer, strategy);

  std::vector<Tensor> samples;
  std::vector<sg::optim::Adam<double, D>> optimizers;
  for (const Tensor& row : problem.get<double>("x").to(D{}).unbind()) {
    samples.push_back(row.clone().requires_grad_());
    optimizers.emplace_back(samples.back(), sg::optim::AdamOptions{.lr = 0.01});
  }
  // Across processes, a sample is trained by the rank that has its row.
  const auto loss_of = [&](std::int64_t first, std::int64_t end, sg::Reduction how) {
    const Tensor x = stack(std::vector(samples.begin() + first, samples.begin() + end));
    return sg::l1_loss(dp(own_rows(dp, x)), dp.split(own_rows(dp, targets.slice(0, first, end))), {.reduction = how});
  };
  const auto mean_loss = [&] {
    double total = 0;
    for (std::int64_t i = 0; i < count; i += batch)
      total += loss_of(i, std::min(i + batch, count), sg::Reduction::sum).item();
    return total / static_cast<double>(targets.numel());
  };

  Findings found{{"first loss", {mean_loss()}}};
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (std::int64_t first = 0; first < count; first += batch) {
      const std::int64_t end = std::min(first + batch, count);
      const Tensor loss = loss_of(first, end, reduction);
      if (reduction == sg::Reduction::none) {
        const Tensor means = gather(mean(loss, 1));
        for (const Tensor& own : means.unbind()) own.backward({.retain_graph = true});
      } else {
        loss.backward();
      }
      for (auto opt = optimizers.begin() + first; opt != optimizers.begin() + end; ++opt) {
        opt->step();
        opt->zero_grad();
      }
    }
  }
  found["final loss"] = {mean_loss()};
  return found;
}

}  // namespace scenario
