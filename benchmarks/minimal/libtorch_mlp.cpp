// The smallest LibTorch trainer, whose compile time is measured beside samegrad_mlp.cpp.
#include <torch/torch.h>

#include <iostream>

struct Mlp : torch::nn::Module {
  torch::nn::Linear first = register_module("first", torch::nn::Linear(784, 256));
  torch::nn::Linear second = register_module("second", torch::nn::Linear(256, 128));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(128, 10));

  torch::Tensor forward(const torch::Tensor& x) { return head(relu(second(relu(first(x))))); }
};

int main() {
  Mlp net;
  torch::optim::Adam opt(net.parameters(), 1e-3);
  const auto x = torch::randn({64, 784});
  const auto labels = torch::randint(0, 10, {64});
  for (int step = 0; step < 10; ++step) {
    opt.zero_grad();
    const auto loss = torch::nn::functional::cross_entropy(net.forward(x), labels);
    loss.backward();
    opt.step();
    std::cout << loss.item<float>() << '\n';
  }
}
