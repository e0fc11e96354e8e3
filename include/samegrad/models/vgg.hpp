// VGG-16 (Simonyan and Zisserman, 2015), with torchvision's layout, keys and initialisation.
#pragma once

#include <cstdint>
#include <utility>

#include "samegrad/nn/layers.hpp"
#include "samegrad/nn/sequential.hpp"

namespace samegrad::models {

struct VggOptions {
  std::int64_t num_classes = 1000;
  double dropout = 0.5;
  /// The channels of the first stage. All other sizes scale with it.
  std::int64_t width = 64;
};

/// Maps images [N, 3, H, W], at least 32 pixels each way, to logits [N, num_classes].
template <class P, class D>
struct Vgg16 final {
  nn::Sequential<P, D> features;
  nn::AdaptiveAvgPool2d<P, D> avgpool{7};
  nn::Sequential<P, D> classifier;
  SG_MODULE(features, avgpool, classifier)

  Vgg16() : Vgg16(VggOptions{}) {}
  explicit Vgg16(const VggOptions& options) {
    std::int64_t channels = 3;
    for (const auto& [convolutions, factor] : {std::pair{2, 1}, {2, 2}, {3, 4}, {3, 8}, {3, 8}}) {
      for (int i = 0; i < convolutions; ++i) {
        features.append(make_conv(channels, factor * options.width));
        features.append(nn::ReLU<P, D>{});
        channels = factor * options.width;
      }
      features.append(nn::MaxPool2d<P, D>{2});
    }
    const std::int64_t hidden = 64 * options.width;
    for (const std::int64_t inputs : {channels * 7 * 7, hidden}) {
      classifier.append(make_linear(inputs, hidden));
      classifier.append(nn::ReLU<P, D>{});
      classifier.append(nn::Dropout<P, D>{options.dropout});
    }
    classifier.append(make_linear(hidden, options.num_classes));
  }

  Activation<P, D> forward(const Activation<P, D>& images) const {
    return classifier(avgpool(features(images)).flatten(1));
  }

 private:
  static nn::Conv2d<P, D> make_conv(std::int64_t inputs, std::int64_t outputs) {
    nn::Conv2d<P, D> layer{inputs, outputs, 3, {.padding = 1}};
    nn::init::kaiming_normal_(layer.weight, {.mode = nn::init::Fan::out, .nonlinearity = nn::init::Nonlinearity::relu});
    nn::init::zeros_(layer.bias);
    return layer;
  }

  static nn::Linear<P, D> make_linear(std::int64_t inputs, std::int64_t outputs) {
    nn::Linear<P, D> layer{inputs, outputs};
    nn::init::normal_(layer.weight, 0, 0.01);
    nn::init::zeros_(layer.bias);
    return layer;
  }
};

}  // namespace samegrad::models
