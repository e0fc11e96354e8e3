// The smallest samegrad trainer, whose compile time is measured beside libtorch_mlp.cpp.
#include <cstdint>
#include <iostream>

#include "samegrad/samegrad.hpp"

namespace sg = samegrad;

struct Mlp {
  sg::nn::Linear<float, sg::Cpu> first{784, 256};
  sg::nn::Linear<float, sg::Cpu> second{256, 128};
  sg::nn::Linear<float, sg::Cpu> head{128, 10};
  SG_MODULE(first, second, head)

  sg::Tensor<float, sg::Cpu> forward(const sg::Tensor<float, sg::Cpu>& x) { return head(relu(second(relu(first(x))))); }
};

int main() {
  Mlp net;
  sg::optim::Adam opt(net.parameters(), {.lr = 1e-3});
  const auto x = sg::randn<float>({64, 784});
  const auto labels = sg::randint<std::int64_t>(0, 10, {64});
  for (int step = 0; step < 10; ++step) {
    opt.zero_grad();
    sg::Tensor loss = sg::cross_entropy(net(x), labels);
    loss.backward();
    opt.step();
    std::cout << loss.item() << '\n';
  }
}
