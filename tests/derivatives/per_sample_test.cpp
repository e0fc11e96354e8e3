// Per-sample gradients, against one ordinary backward pass for each sample.
#include <cstdint>

#include "samegrad/models.hpp"
#include "support/tensors.hpp"

namespace per_sample_test {

using test::Device;
using Tensor = test::Tensor<double>;
using Labels = test::Tensor<std::int64_t>;

template <class Module, class X, class F>
void check_each(const Module& net, const F& losses, const X& x, const Labels& y) {
  const auto [each, gradients] = sg::func::per_sample_grad(losses, net.parameters(), x, y);
  test::check_close(each, losses(x, y));
  for (std::int64_t i = 0; i < x.size(0); ++i) {
    const auto expected = sg::autograd::grad(losses(x.narrow(0, i, 1), y.narrow(0, i, 1)), net.parameters());
    for (std::size_t k = 0; k < expected.size(); ++k) test::check_close(gradients[k][i], expected[k]);
  }
  CHECK(!net.parameters()[0].grad());
}

struct Cnn {
  sg::nn::Conv2d<double, Device> conv{2, 4, 3, {.padding = 1}};
  sg::nn::GroupNorm<double, Device> norm{2, 4};
  sg::nn::ConvTranspose2d<double, Device> up{4, 1, 2};
  sg::nn::LSTM<double, Device> lstm{3, 2, {.batch_first = true}};
  sg::nn::Linear<double, Device> head{6, 3};
  SG_MODULE(conv, norm, up, lstm, head)

  Tensor forward(const Tensor& x) const {
    return head(lstm(up(max_pool2d(relu(norm(conv(x))), 2)).squeeze(1)).first.flatten(1));
  }
};

TEST_CASE("Each sample gets its own gradients, in convolutions, recurrent layers and a GPT with tied weights") {
  sg::manual_seed(0);
  const Cnn cnn;
  check_each(
      cnn,
      [&](const Tensor& x, const Labels& y) { return cross_entropy(cnn(x), y, {.reduction = sg::Reduction::none}); },
      sg::randn<double>({3, 2, 4, 4}, Device{}), sg::randint<std::int64_t>(0, 3, {3}, Device{}));
  const sg::models::Gpt<double, Device> gpt{{.vocab_size = 5, .context = 4, .layers = 1, .heads = 2, .width = 4}};
  const Labels tokens = sg::randint<std::int64_t>(0, 5, {4, 4}, Device{});
  check_each(
      gpt,
      [&](const Labels& x, const Labels& y) {
        return mean(cross_entropy(gpt(x).transpose(1, 2), y, {.reduction = sg::Reduction::none}), 1);
      },
      tokens, flip(tokens, {0}));
}

TEST_CASE("What mixes the samples is refused by name") {
  const sg::nn::BatchNorm1d<double, Device> norm{2};
  const Tensor x = sg::randn<double>({3, 2}, Device{});
  const auto run = [&](const std::function<Tensor(const Tensor&)>& losses) {
    sg::func::per_sample_grad(losses, norm.parameters(), x);
  };
  CHECK_ERROR(run([&](const Tensor& t) { return sum(norm(t), 1); }), "batch_norm mixes");
  CHECK_ERROR(run([&](const Tensor& t) { return mean(t * norm.weight); }), "mean mixes");
  CHECK_ERROR(run([&](const Tensor& t) { return sum(softmax(t * norm.weight, 0), 1); }), "softmax mixes");
  CHECK_ERROR(run([&](const Tensor& t) -> Tensor { return t * norm.weight; }), "one loss for each", "[3, 2]");
}

}  // namespace per_sample_test
