// The public names of modules and models. Read README.md before changing this.
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "compatibility/gives.hpp"
#include "samegrad/models.hpp"

namespace compatibility::modules {

namespace nn = sg::nn;
using P = float;
using D = sg::Cpu;

struct Net {
  nn::Linear<P, D> head{2, 1, {.bias = false}};
  nn::Parameter<P, D> gain{sg::ones<sg::Weight<P>>({1}, D{})};
  std::vector<nn::Buffer<P, D>> tables;
  std::optional<nn::Buffer<std::int64_t, D>> count;
  std::map<std::string, nn::Linear<P, D>> named;
  std::tuple<nn::Identity<P, D>, int> several;
  nn::Mode mode;
  SG_MODULE(head, gain, tables, count, named, several, mode)

  sg::Activation<P, D> forward(const sg::Activation<P, D>& x) const { return mode.training ? head(x) : gain.clone(); }
  std::string extra_repr() const { return std::to_string(tables.size()); }
};
static_assert(nn::Module<Net>);

TEST_CASE("a module's state keeps its keys") {
  Net net;
  net.tables.emplace_back(sg::zeros<float>({1}));
  net.named.emplace("first", nn::Linear<P, D>{1, 1});
  CHECK(net.state_dict().keys() ==
        std::vector<std::string>{"head.weight", "gain", "tables.0", "named.first.weight", "named.first.bias"});
}

inline void module(Net& net, const Floats& x) {
  Net copy = net;
  copy.train(false);
  copy.eval();
  copy.zero_grad();
  copy.requires_grad_(false);
  std::cout << copy;
  nn::ParameterList<float, D> list = net.parameters();
  list.push_back("name", x);
  list.append("prefix.", list.filter([](const std::string& name) { return name.empty(); }));
  gives<Floats>(net(x), list[0], *list.begin(), net.buffers()[0], net.named_parameters()[0].second,
                net.named_buffers()[0].second, list.named()[0].second);
  gives<std::size_t>(list.size(), list.empty(), list.name(0).size());

  sg::StateDict state = net.state_dict();
  state.set("name", x);
  state.merge("prefix.", state.subset("head.").renamed([](const std::string& key) { return key; }));
  state.metadata["key"] = "value";
  gives<Floats>(state.get<float>("name"));
  gives<sg::Shape>(state.shape("name"));
  gives<sg::Dtype>(state.dtype("name"));
  gives<std::size_t>(state.size(), state.empty(), state.contains("name"), state.erase("name"));
  const sg::LoadResult result = net.load_state_dict(state, sg::LoadOptions{.strict = false});
  gives<std::vector<std::string>>(state.keys(), result.missing_keys, result.unexpected_keys, result.mismatched_keys);
}

inline void initialisers(const Floats& w) {
  namespace init = nn::init;
  using Kind = init::Nonlinearity;
  gives<Kind>(Kind::linear, Kind::sigmoid, Kind::tanh, Kind::selu);
  gives<double>(init::calculate_gain(Kind::leaky_relu, 0.1));
  gives<Floats>(init::constant_(w, 1), init::zeros_(w), init::ones_(w), init::uniform_(w, 0, 1), init::normal_(w, 0, 1),
                init::trunc_normal_(w, 0, 1, -2, 2), init::eye_(w), init::dirac_(w, 1), init::orthogonal_(w, 1));
  gives<Floats>(init::xavier_uniform_(w, 1), init::xavier_normal_(w, 1),
                init::kaiming_uniform_(w, {.mode = init::Fan::in}),
                init::kaiming_normal_(w, {.a = 0, .mode = init::Fan::out, .nonlinearity = Kind::relu}));
}

/// Each is a module from one activation to another.
template <nn::Module... Layers>
void layers(const Layers&... layer) {
  gives<Floats>(layer(Floats())...);
}

template <class... Layers>
void with_weights(Layers&&... layer) {
  layers(layer...);
  gives<Floats>(layer.weight...);
  (layer.reset_parameters(), ...);
}

inline void feed_forward() {
  with_weights(
      nn::Linear<P, D>{1, 1, nn::LinearOptions{}}, nn::Conv1d<P, D>{1, 1, 3, nn::Conv1dOptions{}},
      nn::Conv2d<P, D>{1, 1, {3, 3}, {.stride = 1, .padding = 0, .dilation = 1, .groups = 1, .bias = false}},
      nn::ConvTranspose2d<P, D>{
          1, 1, 3, {.stride = 1, .padding = 0, .output_padding = 0, .groups = 1, .bias = false, .dilation = 1}},
      nn::BatchNorm1d<P, D>{1},
      nn::BatchNorm2d<P, D>{1, {.eps = 1e-5, .momentum = 0.1, .affine = true, .track_running_stats = true}},
      nn::LayerNorm<P, D>{1, {.eps = 1e-5, .elementwise_affine = true, .bias = true}},
      nn::RMSNorm<P, D>{1, {.eps = 1e-5, .elementwise_affine = true}},
      nn::GroupNorm<P, D>{1, 1, {.eps = 1e-5, .affine = true}});
  nn::BatchNorm2d<P, D> norm{1};
  norm.reset_running_stats();
  gives<Floats>(norm.bias, norm.running_mean, norm.running_var, nn::Embedding<P, D>{2, 2, {.padding_idx = 0}}(Longs()));
  gives<Longs>(norm.num_batches_tracked);

  layers(nn::MaxPool1d<P, D>{2}, nn::MaxPool2d<P, D>{3, 2, 1}, nn::AvgPool1d<P, D>{2},
         nn::AvgPool2d<P, D>{2, {.stride = 1}}, nn::AdaptiveAvgPool1d<P, D>{1}, nn::AdaptiveAvgPool2d<P, D>{1},
         nn::AdaptiveMaxPool1d<P, D>{1}, nn::AdaptiveMaxPool2d<P, D>{1}, nn::Upsample<P, D>{{.scale_factor = 2}});
  layers(nn::ZeroPad2d<P, D>{1}, nn::ReflectionPad2d<P, D>{1, 1, 0, 0}, nn::ReplicationPad2d<P, D>{1},
         nn::PixelShuffle<P, D>{2});
  layers(nn::Dropout<P, D>{0.5}, nn::Dropout2d<P, D>{0.5}, nn::Identity<P, D>{}, nn::Flatten<P, D>{1, -1},
         nn::Unflatten<P, D>{1, {2, 2}}, nn::Softmax<P, D>{1}, nn::LogSoftmax<P, D>{1});
  layers(nn::ReLU<P, D>{}, nn::ReLU6<P, D>{}, nn::Sigmoid<P, D>{}, nn::LogSigmoid<P, D>{}, nn::Tanh<P, D>{},
         nn::SiLU<P, D>{}, nn::Mish<P, D>{}, nn::Hardsigmoid<P, D>{}, nn::Hardswish<P, D>{}, nn::GELU<P, D>{},
         nn::GELUTanh<P, D>{}, nn::LeakyReLU<P, D>{0.1}, nn::ELU<P, D>{1}, nn::Softplus<P, D>{1, 20},
         nn::Hardtanh<P, D>{-1, 1}, nn::PReLU<P, D>{1, 0.25});
}

inline void sequences(const Floats& x, const Mask& mask) {
  const nn::RnnOptions options{.num_layers = 1, .bias = true, .batch_first = true, .dropout = 0, .bidirectional = true};
  nn::LSTM<P, D> lstm{1, 1, options};
  const nn::GRU<P, D> gru{1, 1};
  const nn::LSTMCell<P, D> cell{1, 1, {.bias = true}};
  const auto [output, state] = lstm(x, lstm(x).second);
  const auto [hidden, memory] = cell(x, state);
  gives<Floats>(output, hidden, memory, gru(x, x).second, nn::GRUCell<P, D>{1, 1}(x, x));
  gives<Floats>(nn::RNN<P, D>{1, 1}(x).first, nn::RNNCell<P, D>{1, 1}(x), lstm(x, {x, x}).first);
  gives<Floats>(cell.weight_ih, cell.weight_hh, cell.bias_ih, lstm.cell(0, 1).bias_hh);

  const nn::MultiheadAttention<P, D> attention{
      2, 1, {.dropout = 0, .bias = true, .kdim = 2, .vdim = 2, .batch_first = true}};
  const auto [attended, weights] = attention(x, x, x,
                                             {.key_padding_mask = mask,
                                              .need_weights = true,
                                              .attn_mask = x,
                                              .average_attn_weights = true,
                                              .is_causal = false});
  const nn::TransformerEncoderLayer<P, D> layer{2,
                                                1,
                                                {.dim_feedforward = 4,
                                                 .dropout = 0,
                                                 .activation = nn::TransformerActivation::gelu,
                                                 .layer_norm_eps = 1e-5,
                                                 .batch_first = true,
                                                 .norm_first = true,
                                                 .bias = true}};
  const nn::TransformerEncoder<P, D> encoder{layer, 2, nn::LayerNorm<P, D>{2}};
  gives<Floats>(attended, weights, layer(x),
                encoder(x, {.src_mask = x, .src_key_padding_mask = mask, .is_causal = true}));
}

inline void containers(const Floats& x) {
  using Linear = nn::Linear<P, D>;
  nn::Sequential net{Linear{1, 1}, nn::ReLU<P, D>{}};
  net.append(Linear{1, 1});
  net.insert(0, net.pop(-1));
  net.extend(net);
  nn::SequentialSlice<P, D> front = net.slice(0, 1);
  front.requires_grad_(false);
  const nn::Sequential<P, D> copy = front;
  for (const nn::AnyLayer<P, D>& layer : net) gives<Floats>(layer(x), layer.as<Linear>().weight);
  gives<std::int64_t>(net.size(), net.empty(), net[0].is<Linear>(), front.size());
  gives<Floats>(copy(x), front(x), front.parameters()[0]);
}

inline void models(const Floats& x, const Longs& tokens) {
  namespace models = sg::models;
  const models::ResNet18<P, D> resnet{{.num_classes = 10, .small_images = true, .in_channels = 3, .width = 64}};
  const models::Vgg16<P, D> vgg{{.num_classes = 10, .dropout = 0.5, .width = 64}};
  models::Gpt<P, D> gpt{{.vocab_size = 65, .context = 64, .layers = 4, .heads = 4, .width = 128, .dropout = 0}};
  layers(resnet, vgg, vgg.features, vgg.classifier, resnet.fc, models::ResNet34<P, D>{}, models::ResNet50<P, D>{},
         models::BasicBlock<P, D>{1, 1, 1}, models::Bottleneck<P, D>{1, 1, 1});
  gives<Floats>(resnet.features(x), gpt(tokens), gpt.features(tokens));
  gpt.load_state_dict(models::from_gpt2(gpt.state_dict()));
}

}  // namespace compatibility::modules
