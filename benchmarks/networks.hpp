// The networks of the benchmarks, written as a user would write them. `networks.py` holds their PyTorch twins.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "samegrad/samegrad.hpp"

namespace benchmark {

namespace sg = samegrad;

template <class P, class D>
struct Cnn {
  sg::nn::Conv2d<P, D> conv1{1, 32, 3, {.padding = 1}};
  sg::nn::BatchNorm2d<P, D> norm1{32};
  sg::nn::Conv2d<P, D> conv2{32, 64, 3, {.padding = 1}};
  sg::nn::BatchNorm2d<P, D> norm2{64};
  sg::nn::Linear<P, D> hidden{3136, 128};
  sg::nn::Linear<P, D> head{128, 10};
  SG_MODULE(conv1, norm1, conv2, norm2, hidden, head)

  sg::Activation<P, D> forward(sg::Activation<P, D> x) {
    x = max_pool2d(relu(norm1(conv1(x))), 2);
    x = max_pool2d(relu(norm2(conv2(x))), 2);
    return head(relu(hidden(flatten(x, 1))));
  }
};

template <class P, class D>
struct Mlp {
  sg::nn::Linear<P, D> first{784, 256};
  sg::nn::Linear<P, D> second{256, 128};
  sg::nn::Linear<P, D> head{128, 10};
  SG_MODULE(first, second, head)

  sg::Activation<P, D> forward(const sg::Activation<P, D>& x) { return head(relu(second(relu(first(x))))); }
};

template <class P, class D>
struct Vit {
  sg::nn::Conv2d<P, D> patches{3, 192, 16, {.stride = 16}};
  sg::nn::Parameter<P, D> places = sg::zeros<sg::Weight<P>>({64, 192}, D{});
  sg::nn::TransformerEncoder<P, D> encoder{{192,
                                            3,
                                            {.dim_feedforward = 768,
                                             .dropout = 0,
                                             .activation = sg::nn::TransformerActivation::gelu,
                                             .batch_first = true,
                                             .norm_first = true}},
                                           6};
  sg::nn::LayerNorm<P, D> norm{192};
  sg::nn::Linear<P, D> head{192, 10};
  SG_MODULE(patches, places, encoder, norm, head)

  sg::Activation<P, D> forward(const sg::Activation<P, D>& x) {
    return head(mean(norm(encoder(patches(x).flatten(2).transpose(1, 2) + places)), 1));
  }
};

template <class P, class D>
struct Lstm {
  sg::nn::LSTM<P, D> cells{256, 256, {.num_layers = 2, .batch_first = true}};
  sg::nn::Linear<P, D> head{256, 10};
  SG_MODULE(cells, head)

  sg::Activation<P, D> forward(const sg::Activation<P, D>& x) { return head(mean(cells(x).first, 1)); }
};

template <class P, class D>
struct ConvNorm {
  sg::nn::Conv2d<P, D> conv;
  sg::nn::BatchNorm2d<P, D> norm;
  SG_MODULE(conv, norm)

  ConvNorm(int inputs, int outputs, int kernel, int stride = 1, int groups = 1)
      : conv(inputs, outputs, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}),
        norm(outputs) {}

  sg::Activation<P, D> forward(const sg::Activation<P, D>& x) { return norm(conv(x)); }
};

template <class P, class D>
struct InvertedResidual {
  std::optional<ConvNorm<P, D>> expand;
  ConvNorm<P, D> depthwise;
  ConvNorm<P, D> project;
  SG_MODULE(expand, depthwise, project)

  InvertedResidual(int inputs, int hidden, int outputs, int stride)
      : depthwise(hidden, hidden, 3, stride, hidden), project(hidden, outputs, 1) {
    if (hidden != inputs) expand.emplace(inputs, hidden, 1);
  }

  sg::Activation<P, D> forward(const sg::Activation<P, D>& x) {
    sg::Activation<P, D> y = x;
    if (expand) y = relu6((*expand)(y));
    y = project(relu6(depthwise(y)));
    if (y.shape() == x.shape()) return x + y;
    return y;
  }
};

/// MobileNetV2 (Sandler and others, 2018).
template <class P, class D>
struct MobileNet {
  ConvNorm<P, D> stem{3, 32, 3, 2};
  std::vector<InvertedResidual<P, D>> blocks;
  ConvNorm<P, D> last{320, 1280, 1};
  sg::nn::Linear<P, D> head{1280, 10};
  SG_MODULE(stem, blocks, last, head)

  MobileNet() {
    int inputs = 32;
    for (const auto& [outputs, count, stride] :
         {std::array{16, 1, 1}, {24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
      for (int i = 0; i < count; ++i, inputs = outputs) {
        blocks.emplace_back(inputs, blocks.empty() ? inputs : 6 * inputs, outputs, i == 0 ? stride : 1);
      }
    }
  }

  sg::Activation<P, D> forward(sg::Activation<P, D> x) {
    x = relu6(stem(x));
    for (auto& block : blocks) x = block(x);
    return head(adaptive_avg_pool2d(relu6(last(x)), 1).flatten(1));
  }
};

}  // namespace benchmark
