// Sequential and its slices, Embedding, and the layers that resize.
#include <cstdint>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "support/tensors.hpp"

namespace sequential_test {

using test::check_equal;
using test::Device;
using test::make;
using Tensor = test::Tensor<double>;
using Sequential = sg::nn::Sequential<double, Device>;
using Keys = std::vector<std::string>;

/// Appends a digit, so that a result shows which layers ran and in what order.
struct Digit {
  sg::nn::Parameter<double, Device> value;
  sg::nn::Mode mode;
  SG_MODULE(value, mode)

  explicit Digit(double digit) : value(make<double>({}, {digit})) {}
  auto forward(const Tensor& x) { return 10 * x + value; }
};

template <class Layers>
double digits(const Layers& layers) {
  return layers(make<double>({}, {0})).item();
}

Sequential one_to_four() { return {Digit(1), Digit(2), Digit(3), Digit(4)}; }

TEST_CASE("Sequential runs its layers in order, and can be edited") {
  Sequential net;
  CHECK(digits(net) == 0);
  net.append(Digit(1));
  net.extend({Digit(2), Digit(3)});
  net.insert(-1, Digit(4));
  net.insert(4, Digit(5));
  CHECK(digits(net) == 12435);
  net[-2] = Digit(6);
  CHECK(net.pop(0).as<Digit>().value.item() == 1);
  CHECK(digits(net) == 2465);
  CHECK(net.size() == 4);

  net(make<double>({}, {0})).backward();
  test::check_grad(net[0].as<Digit>().value, {1000});
  CHECK_ERROR(net[4], "Sequential", "position 4", "4 layers");
  CHECK_ERROR(net.insert(-5, Digit(0)), "position -5");
  CHECK_ERROR(Sequential().pop(), "0 layers");
  CHECK_FALSE(net[0].is<Sequential>());
  CHECK_ERROR(net[0].as<Sequential>(), "Digit", "Sequential");
}

TEST_CASE("Sequential has PyTorch's keys, and reaches all that is nested") {
  sg::nn::Sequential net{sg::nn::Linear<double, Device>{2, 3}, sg::nn::ReLU<double, Device>{},
                         Sequential{Digit(1), Digit(2)}};
  CHECK(net.state_dict().keys() == Keys{"0.weight", "0.bias", "2.0.value", "2.1.value"});
  net.eval();
  CHECK_FALSE(net[2].as<Sequential>()[1].as<Digit>().mode.training);
  std::ostringstream printed;
  printed << net;
  CHECK(printed.str() ==
        "Sequential [11 parameters]\n  0: Linear(2, 3) [9 parameters]\n  1: ReLU\n  2: Sequential [2 parameters]\n"
        "    0: Digit [1 parameter]\n    1: Digit [1 parameter]");
}

TEST_CASE("A copy of a Sequential is independent, and growing one keeps its parameters") {
  Sequential net = one_to_four();
  const Sequential copy{net};
  sg::optim::Sgd opt(net.parameters(), {.lr = 1});
  for (int i = 0; i < 20; ++i) net.append(sg::nn::Identity<double, Device>{});
  net[3].as<Digit>().value.set_grad(make<double>({}, {1}));
  opt.step();
  CHECK(digits(net) == 1233);
  CHECK(digits(copy) == 1234);
  CHECK(copy.size() == 4);
  net[3] = Digit(9);
  CHECK_ERROR(opt.step(), "replaced");
}

TEST_CASE("A slice shares its layers, and a Sequential made from it does not") {
  Sequential net = one_to_four();
  CHECK(digits(net.slice(1, -1)) == 23);
  CHECK(digits(net.slice(-9, 9)) == 1234);
  CHECK(net.slice(3, 1).size() == 0);
  Sequential part = net.slice(2);
  const Sequential nested{net.slice(0, 1), net.slice(3)};
  CHECK(part.state_dict().keys() == Keys{"2.value", "3.value"});
  CHECK(nested.state_dict().keys() == Keys{"0.0.value", "1.3.value"});

  const auto front = net.slice(0, 3);
  auto same = front;
  same.requires_grad_(false);
  same.eval();
  for (int i = 0; i < 4; ++i) {
    CHECK(net[i].as<Digit>().value.requires_grad() == (i == 3));
    CHECK(net[i].as<Digit>().mode.training == (i == 3));
  }
  CHECK(part[0].as<Digit>().value.requires_grad());
  CHECK(nested[0].as<Sequential>()[0].as<Digit>().value.requires_grad());

  net.slice(3)(make<double>({}, {0})).backward();
  test::check_grad(net[3].as<Digit>().value, {1});
  net = Sequential();
  CHECK(digits(front) == 123);
}

TEST_CASE("A Sequential may start with an Embedding") {
  sg::nn::Embedding<double, Device> table{3, 1};
  table.weight = make<double>({3, 1}, {5, 6, 7});
  const Sequential net{std::move(table), sg::nn::Upsample<double, Device>{{.scale_factor = 2}}, Digit(1)};
  const auto tokens = make<std::int64_t>({1, 2}, {2, 0});
  check_equal(net(tokens), make<double>({1, 2, 2}, {71, 71, 51, 51}));
  CHECK_ERROR(digits(net), "Embedding", "double");
  CHECK_ERROR(net.slice(2)(tokens), "Digit", "int64");
}

TEST_CASE("The padding and shuffling layers do what their names say") {
  namespace nn = sg::nn;
  const Tensor x = make<double>({1, 2, 2}, {1, 2, 3, 4});
  const nn::Sequential framed{nn::ZeroPad2d<double, Device>{1}};
  check_equal(framed(x), {0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4, 0, 0, 0, 0, 0});
  check_equal(nn::ReflectionPad2d<double, Device>{1, 0, 0, 1}(x), {2, 1, 2, 4, 3, 4, 2, 1, 2});
  check_equal(nn::ReplicationPad2d<double, Device>{0, 1, 1, 0}(x), {1, 2, 2, 1, 2, 2, 3, 4, 4});
  check_equal(nn::PixelShuffle<double, Device>{2}(x.reshape({4, 1, 1})), x);
}

TEST_CASE("Embedding starts standard normal, but for its padding row, which does not train") {
  sg::manual_seed(0);
  sg::nn::Embedding<sg::Mixed<sg::bf16>, Device> table{3, 1000, {.padding_idx = -2}};
  test::check_close(mean(square(table.weight), 1), {1, 0, 1}, {.relative = 0.25});  // five deviations
  const test::Tensor<sg::bf16> out = table(make<std::int64_t>({3}, {0, 1, 0}));
  sum(out).backward();
  test::check_grad(table.weight, make<float>({3, 1}, {2, 0, 0}).expand({3, 1000}));
  CHECK_ERROR((sg::nn::Embedding<double, Device>{3, 2, {.padding_idx = 3}}), "Embedding", "padding_idx 3");
  CHECK_ERROR((sg::nn::Embedding<double, Device>{-1, 2}), "Embedding", "-1");
}

}  // namespace sequential_test
