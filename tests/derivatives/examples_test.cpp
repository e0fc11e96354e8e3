// The two examples that need second derivatives, against PyTorch's gradients, however their batches are split.
#include <string>

#include "../../examples/burgers.hpp"
#include "../../examples/wgan_gp.hpp"
#include "parallel/strategies.hpp"

namespace examples_test {

using test::Device;
using Tensor = test::Tensor<double>;

const test::Fixture& fixture() {
  static const test::Fixture values("derivatives");
  return values;
}

Tensor given(const std::string& name) { return test::make<double>(fixture()[name]); }

void load_weights(const std::string& name, const sg::nn::ParameterList<double, Device>& weights) {
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i].detach().copy_(given(name + "." + weights.name(i)));
}

void check_step(const std::string& name, const Tensor& loss, const sg::nn::ParameterList<double, Device>& weights) {
  test::check_close(loss, fixture()[name + ".loss"]);
  for (const Tensor& weight : weights) weight.zero_grad();
  loss.backward();
  for (std::size_t i = 0; i < weights.size(); ++i) {
    INFO(name << " " << weights.name(i));
    test::check_grad(weights[i], fixture()[name + ".grad." + weights.name(i)]);
  }
}

TEST_CASE("The network for Burgers' equation has PyTorch's gradients", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    burgers::Net<double, Device> net(3, 6);
    load_weights("burgers", net.parameters());
    const sg::DataParallel dp(net, s);
    const auto split = [&](const char* name) { return dp.split(s.own_rows(given(name))); };
    check_step("burgers", residual_loss(net, split("burgers.points")) + boundary_loss(net, split("burgers.edges")),
               net.parameters());
    CHECK(dp.traffic().gathered == 0);
  }
}

TEST_CASE("The GAN with a gradient penalty has PyTorch's gradients", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    wgan_gp::Gan<double, Device> gan{{.side = 8, .width = 2, .latent = 3}};
    load_weights("gan", gan.parameters());
    const sg::DataParallel dp(gan, s);
    const auto split = [&](const char* name) { return dp.split(s.own_rows(given(name))); };
    check_step("critic", gan.critic_loss(split("gan.real"), split("gan.z"), split("gan.mix")), gan.critic.parameters());
    check_step("generator", gan.generator_loss(split("gan.z")), gan.generator.parameters());
    CHECK(dp.traffic().gathered == 0);
  }
}

}  // namespace examples_test
