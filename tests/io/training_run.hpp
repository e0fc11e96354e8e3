// A small training run with every kind of state that a checkpoint holds. Each of
// tests/fixtures/files/checkpoint-v*.safetensors is this run after 4 steps; they are never rewritten, so neither this
// run's parts nor the library's random streams may change.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/folder.hpp"
#include "samegrad/data.hpp"
#include "samegrad/io.hpp"

namespace test::training_run {

namespace sg = samegrad;

template <class D>
struct Net {
  sg::nn::Linear<double, D> first{3, 4};
  sg::nn::BatchNorm1d<double, D> norm{4};
  sg::nn::Dropout<double, D> drop{0.25};
  sg::nn::Linear<double, D> last{4, 1};
  SG_MODULE(first, norm, drop, last)

  sg::Tensor<double, D> forward(const sg::Tensor<double, D>& x) { return last(drop(tanh(norm(first(x))))); }
};

/// Fresh noise for each sample in each epoch.
struct Samples {
  static std::int64_t size() { return 14; }
  static std::pair<sg::Tensor<double>, sg::Tensor<double>> get(std::int64_t i) {
    return {sg::normal<double>(static_cast<double>(i) / 7, 1, {3}), sg::full<double>({1}, i % 3)};
  }
};

template <class D>
struct Run {
  using Batch = sg::Tensor<double, D>;

  Net<D> net;
  sg::optim::AdamW<double, D> optimizer{net.parameters(), {.lr = 0.05}};
  sg::optim::StepLR scheduler{optimizer, 1, 0.5};
  sg::amp::GradScaler scaler{{.growth_interval = 3}};
  sg::optim::Ema ema{net, {.decay = 0.9}};
  sg::data::DataLoader<Samples> loader;
  int step = 0;
  std::vector<sg::io::Part> parts{{"model", net},
                                  {"optimizer", optimizer},
                                  {"scheduler", scheduler},
                                  {"scaler", scaler},
                                  {"ema", ema},
                                  {"loader", loader},
                                  {"step", step}};
  std::function<Batch(const Batch&)> split = [](const Batch& batch) { return batch; };

  explicit Run(std::int64_t workers = 0, sg::data::Rank rank = {})
      : loader({}, {.batch_size = 5, .shuffle = true, .num_workers = workers}, rank) {}

  /// To the end of the third epoch, which is step 9, or until `go_on` returns false.
  void train(const std::function<bool()>& go_on = [] { return true; }) {
    while (loader.epoch() < 3) {
      for (const auto& [x, y] : loader) {
        optimizer.zero_grad();
        scaler.scale(sg::mse_loss(net(split(x.to(D{}))), split(y.to(D{})))).backward();
        scaler.step(optimizer);
        scaler.update();
        ema.update(net);
        ++step;
        if (!go_on()) return;
      }
      scheduler.step();
    }
  }
};

/// Every bit of the state, the random state included.
inline std::string bits_of(const std::vector<sg::io::Part>& parts) {
  const Folder folder;
  save_checkpoint(folder / "bits", parts);
  return read_file(folder / "bits");
}

}  // namespace test::training_run
