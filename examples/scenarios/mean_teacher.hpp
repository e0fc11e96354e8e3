// Mean Teacher: how far has the moving average of a student moved in ten steps? In PyTorch the answer depends on the
// number of devices, because a teacher in training mode normalises each device's rows by their own statistics.
#pragma once

#include <deque>

#include "findings.hpp"

namespace scenario {

template <class P, class D>
sg::nn::Sequential<P, D> normalised_layers(int depth, std::int64_t width) {
  sg::nn::Sequential<P, D> net;
  for (int i = 0; i < depth; ++i) {
    net.append(sg::nn::Linear<P, D>{width, width});
    net.append(sg::nn::BatchNorm1d<P, D>{width});
    net.append(sg::nn::ReLU<P, D>{});
  }
  return net;
}

/// `inputs` and `targets` are [steps, rows, width]. The teacher runs in `T`, the dtype of the student's weights: in 16
/// bits the small steps of the average would be lost to rounding.
template <class P, class T, class D>
Findings mean_teacher(sg::nn::Sequential<P, D> student, const sg::Tensor<T, D>& inputs, const sg::Tensor<T, D>& targets,
                      const auto& strategy, const auto&... policies) {
  auto teacher = normalised_layers<T, D>(static_cast<int>(student.size() / 3), inputs.size(2));
  const sg::DataParallel dp(student, strategy, policies...);
  sg::optim::Adam opt(student.parameters(), {.lr = 1e-3, .betas = {0.5, 0.999}});
  sg::amp::GradScaler scaler({.init_scale = 1024});
  sg::optim::Ema average(student, {.decay = 0.999});
  std::deque<sg::StateDict> history{average.state_dict()};

  Findings found;
  for (std::int64_t step = 0; step < inputs.size(0); ++step) {
    const sg::Tensor x = dp.split(own_rows(dp, inputs[step]));
    opt.zero_grad();
    const sg::Tensor loss =
        sg::smooth_l1_loss(student(sg::cast<sg::Compute<P>>(x)), dp.split(own_rows(dp, targets[step])));
    scaler.scale(loss).backward();
    scaler.step(opt);
    scaler.update();
    found["loss"].push_back(loss.item());

    average.update(student);
    history.push_back(average.state_dict());
    if (history.size() > 10) history.pop_front();
    const sg::NoGrad no_grad;
    const auto output_at = [&](const sg::StateDict& state) {
      teacher.load_state_dict(state);
      return teacher(x);
    };
    for (const bool training : {true, false}) {
      teacher.train(training);
      const sg::Tensor change = max(abs(output_at(history.back()) - output_at(history.front())));
      found[training ? "change in training mode" : "change in eval mode"].push_back(change.item());
    }
  }
  return found;
}

}  // namespace scenario
