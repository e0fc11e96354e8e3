// The library's half of check.py: `run TASK WEIGHTS INPUTS RESULTS`, where the last three are safetensors files.
#include <cstdint>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>

#include "samegrad/io.hpp"
#include "samegrad/models.hpp"

namespace sg = samegrad;

namespace {

template <class Net, class X>
sg::StateDict logits(const sg::StateDict& weights, const X& x) {
  Net net;
  net.load_state_dict(weights);
  net.eval();
  const sg::NoGrad no_grad;
  sg::StateDict results;
  results.set("logits", net(x));
  return results;
}

/// One step for each batch of `images` [steps, batch, ...].
sg::StateDict trained(const sg::StateDict& weights, const sg::Tensor<double>& images,
                      const sg::Tensor<std::int64_t>& labels) {
  sg::models::ResNet18<double, sg::Cpu> net{{.num_classes = 10}};
  net.load_state_dict(weights);
  sg::optim::Sgd opt(net.parameters(), {.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4});
  for (std::int64_t step = 0; step < images.size(0); ++step) {
    opt.zero_grad();
    sg::cross_entropy(net(images[step]), labels[step]).backward();
    opt.step();
  }
  return net.state_dict();
}

sg::StateDict run(const std::string& task, const sg::StateDict& weights, const sg::StateDict& inputs) {
  if (task == "resnet18") return logits<sg::models::ResNet18<float, sg::Cpu>>(weights, inputs.get<float>("x"));
  if (task == "gpt2") return logits<sg::models::Gpt<float, sg::Cpu>>(weights, inputs.get<std::int64_t>("x"));
  if (task == "train") return trained(weights, inputs.get<double>("x"), inputs.get<std::int64_t>("labels"));
  throw std::invalid_argument("there is no task " + task);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: run resnet18|gpt2|train WEIGHTS INPUTS RESULTS");
  sg::io::save(argv[4], run(argv[1], sg::io::load(argv[2]), sg::io::load(argv[3])));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
