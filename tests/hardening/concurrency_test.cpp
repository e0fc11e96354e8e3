// These matter most under ThreadSanitizer: see .ci/extended.
#include <array>
#include <cstddef>
#include <thread>
#include <vector>

#include "hardening/small_model.hpp"

namespace concurrency_test {

/// Runs `job(i)` for four values of i at once, and checks each result against that of running it alone.
template <class Job>
void check_at_once(const Job& job) {
  std::array<decltype(job(0)), 4> results;
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) threads.emplace_back([&, i] { results[i] = job(i); });
  for (std::thread& thread : threads) thread.join();
  for (std::size_t i = 0; i < results.size(); ++i) CHECK((results[i] == job(i)));
}

TEST_CASE("threads train their own models on one batch") {
  const test::SmallBatch batch;
  check_at_once([&](std::size_t seed) {
    sg::manual_seed(seed);
    test::SmallModel model;
    sg::optim::AdamW opt(model.parameters(), {.lr = 0.01});
    for (int step = 0; step < 10; ++step) {
      const sg::Tensor noise = mean(sg::rand<float>({1 << 13}));  // large enough to come from the pool
      opt.zero_grad();
      sg::cross_entropy(model(dropout(batch.images + noise, 0.25)), batch.labels).backward();
      opt.step();
    }
    return weights_of(model);
  });
}

TEST_CASE("threads share a model for inference") {
  test::SmallModel model;
  model.eval();
  const sg::Tensor images = sg::randn<float>({4, 2, 1, 4, 4});
  check_at_once([&](std::size_t i) {
    const sg::NoGrad no_grad;
    sg::Tensor total = sg::zeros<float>({2, 3});
    for (int repeat = 0; repeat < 20; ++repeat) total += model(images[i]);
    return total.to_vector();
  });
}

}  // namespace concurrency_test
