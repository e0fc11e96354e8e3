// A model that passes through most kinds of operation, and one step of its training.
#pragma once

#include <cstdint>
#include <vector>

#include "samegrad/samegrad.hpp"
#include "support/test.hpp"

namespace test {

struct SmallModel {
  sg::nn::Conv2d<float, sg::Cpu> conv{1, 2, 3, {.padding = 1}};
  sg::nn::BatchNorm2d<float, sg::Cpu> norm{2};
  sg::nn::Linear<float, sg::Cpu> head{8, 3};
  SG_MODULE(conv, norm, head)

  sg::Tensor<float> forward(const sg::Tensor<float>& x) { return head(flatten(max_pool2d(relu(norm(conv(x))), 2), 1)); }
};

struct SmallBatch {
  sg::Tensor<float> images = sg::randn<float>({3, 1, 4, 4});
  sg::Tensor<std::int64_t> labels = sg::randint<std::int64_t>(0, 3, {3});
};

inline std::vector<std::vector<float>> weights_of(const SmallModel& model) {
  std::vector<std::vector<float>> values;
  for (const auto& parameter : model.parameters()) values.push_back(parameter.to_vector());
  return values;
}

}  // namespace test
