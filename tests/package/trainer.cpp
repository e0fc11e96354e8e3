// A small trainer that uses samegrad from outside its build: it fits y = 2x + 1 and fails if it cannot.
#include <iostream>
#include <samegrad/samegrad.hpp>

namespace sg = samegrad;

int main() {
  sg::manual_seed(0);
  sg::nn::Linear<float, sg::Cpu> line{1, 1};
  sg::optim::Sgd opt(line.parameters(), {.lr = 0.1});
  const sg::Tensor x = sg::randn<float>({64, 1});
  const sg::Tensor y = 2 * x + 1;
  for (int step = 0; step < 200; ++step) {
    opt.zero_grad();
    sg::mse_loss(line(x), y).backward();
    opt.step();
  }
  const float loss = sg::mse_loss(line(x), y).item();
  std::cout << "loss " << loss << '\n';
  return loss < 1e-6F ? 0 : 1;
}
