// A layer whose output is detached must not train. PyTorch's DataParallel turns its absent gradient into zeros, and
// Adam then decays its weights by about the learning rate at each step.
#pragma once

#include <utility>

#include "findings.hpp"

namespace scenario {

template <class P, class D>
struct TwoConvolutions {
  sg::nn::Conv2d<P, D> conv1{3, 3, 3, {.stride = 1, .padding = 1}};
  sg::nn::Conv2d<P, D> conv2{3, 3, 3, {.stride = 1, .padding = 1}};
  SG_MODULE(conv1, conv2)

  auto forward(const sg::Activation<P, D>& x) {
    const sg::Activation<P, D> first = conv1(x);
    return std::pair(first, conv2(first.detach()));
  }
};

template <class T, class D>
Findings detached_layer(const auto& strategy, std::int64_t batch = 20) {
  TwoConvolutions<T, D> net;
  for (auto* conv : {&net.conv1, &net.conv2}) {
    sg::nn::init::ones_(conv->weight);
    sg::nn::init::zeros_(conv->bias);
  }
  const sg::DataParallel dp(net, strategy);
  sg::optim::Adam opt(net.parameters(), {.lr = 1e-3, .betas = {0.9, 0.99}, .weight_decay = 2e-4});
  const auto x = own_rows(dp, sg::ones<T>({batch, 3, 64, 64}, D{}));
  const std::vector<double> initial = values_of(net.conv1.parameters());

  Findings found;
  for (int step = 0; step < 5; ++step) {
    opt.zero_grad();
    const sg::Tensor out = dp(x).second;
    const sg::Tensor loss = sg::binary_cross_entropy_with_logits(out, full_like(out, 100));
    loss.backward();
    found["loss"].push_back(loss.item());
    found["conv1 has a gradient"].push_back(net.conv1.weight.grad() || net.conv1.bias.grad());
    found["conv2 weight"].push_back(net.conv2.weight.to_vector()[0]);
    found["conv2 gradient"].push_back(net.conv2.weight.grad()->to_vector()[0]);
    opt.step();
  }
  found["conv1 values changed"] = {count_changes(initial, net.conv1.parameters())};
  found["conv1 optimizer entries"] = {static_cast<double>(opt.state_dict().subset("state.conv1.").size())};
  return found;
}

}  // namespace scenario
