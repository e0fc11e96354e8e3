// `recompute` against the plain call, bit for bit.
#include <functional>
#include <optional>
#include <vector>

#include "parallel/strategies.hpp"

namespace recompute_test {

using test::Device;
using Tensor = test::Tensor<float>;
using Tensors = test::Tensors<float>;
using Linear = sg::nn::Linear<float, Device>;

struct Block {
  Linear linear{4, 4};
  sg::nn::BatchNorm1d<float, Device> norm{4, {.momentum = std::nullopt}};
  sg::nn::Buffer<float, Device> calls{sg::zeros<float>({}, Device{})};
  sg::nn::Mode mode;
  SG_MODULE(linear, norm, calls, mode)

  Tensor forward(const Tensor& x) const {
    calls.add_(1);
    return x + dropout(gelu(norm(linear(x))), 0.3, mode.training);
  }
};

struct Net {
  std::vector<Block> blocks{2};
  SG_MODULE(blocks)
};

enum class Way { plain, each, nested };

/// The gradients and buffers after two passes, and the next random number. The first block is used twice.
Tensors outcome(Way way, const test::Strategy& s, bool reproducible, bool penalty) {
  sg::manual_seed(3);
  Net net;
  const sg::DataParallel dp(net, s, sg::parallel::Buckets{.bytes = 32},
                            reproducible ? std::optional(sg::parallel::Reproducible{}) : std::nullopt);
  const auto all = [&](Tensor h) {
    for (const std::size_t i : {0U, 1U, 0U}) {
      const Block& block = net.blocks[i];
      h = way == Way::plain ? block(h) : sg::recompute([&](const auto& input) { return block(input); }, h);
    }
    return h;
  };
  const Tensor x = dp.split(s.own_rows(sg::randn<float>({9, 4}, Device{}))).requires_grad_(penalty);
  Tensor loss = mean(square(way == Way::nested ? sg::recompute(all, x) : all(x)));
  if (penalty) loss = loss + sum(square(sg::autograd::grad(loss, {x}, {.create_graph = true})[0]));
  loss.backward({.retain_graph = true});
  loss.backward();
  CHECK_ERROR(loss.backward(), "retain_graph");
  Tensors found{loss.detach(), sg::rand<float>({1}, Device{}), sg::cast<float>(net.blocks[0].norm.num_batches_tracked)};
  for (const Tensor& weight : net.parameters()) found.push_back(*weight.grad());
  for (const Tensor& buffer : net.buffers()) found.push_back(buffer);
  return found;
}

TEST_CASE("recompute has the plain pass's bits, with dropout, BatchNorm and a frozen input", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    for (int variant = 0; variant < 4; ++variant) {
      INFO(s << ", variant " << variant);
      const Tensors expected = outcome(Way::plain, s, variant % 2 == 1, variant >= 2);
      for (const Way way : {Way::each, Way::nested}) {
        const Tensors actual = outcome(way, s, variant % 2 == 1, variant >= 2);
        for (std::size_t i = 0; i < expected.size(); ++i) test::check_equal(actual[i], expected[i]);
      }
    }
  }
}

TEST_CASE("recompute keeps only its arguments and results") {
  const Tensor x = sg::zeros<float>({1 << 14}, Device{}).requires_grad_();
  const std::size_t before = sg::memory_stats(Device{}).allocated;
  const auto [y, count] = sg::recompute(
      [](Tensor h, int times) {
        for (int i = 0; i < times; ++i) h = sin(h);
        return std::pair{h, times};
      },
      x, 10);
  CHECK(count == 10);
  CHECK(sg::memory_stats(Device{}).allocated - before == sizeof(float) << 14);
  sum(y).backward();
  test::check_equal(amin(*x.grad()), {1});
}

TEST_CASE("recompute throws if the function would do other work") {
  Net net;
  std::size_t index = 0;
  double factor = 2;
  const Tensor x = sg::randn<float>({3, 4}, Device{});
  const auto check = [&](const std::function<void()>& change) {
    const Tensor y = sg::recompute([&](const Tensor& h) { return sin(net.blocks[index](h) * factor); }, x);
    change();
    CHECK_ERROR(sum(y).backward(), "recompute", "other work");
  };
  check([&] { net.blocks[0].linear.bias.detach().add_(1); });
  check([&] { x.add_(1); });
  check([&] { factor = 3; });
  check([&] { index = 1; });
  check([&] { net.eval(); });
  CHECK_ERROR(sg::recompute(
                  [&](const Tensor& h) {
                    sum(net.blocks[0](h)).backward();
                    return h;
                  },
                  x),
              "must not call backward");
}

}  // namespace recompute_test
