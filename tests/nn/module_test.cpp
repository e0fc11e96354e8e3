// What SG_MODULE gives a struct: keys, copies, freezing, modes, state and printing.
#include "samegrad/nn/module.hpp"

#include <map>
#include <optional>
#include <sstream>

#include "support/tensors.hpp"

namespace module_test {

namespace nn = sg::nn;
using test::Device;
using Keys = std::vector<std::string>;
using Tensor = test::Tensor<double>;
using Linear = nn::Linear<double, Device>;

template <class P, class D>
struct Everything {
  nn::Parameter<P, D> gain{sg::ones<sg::Weight<P>>({2}, D{})};
  nn::Parameter<P, D> absent;
  std::vector<nn::Linear<P, D>> list{nn::Linear<P, D>{2, 600, {.bias = false}}};
  std::optional<nn::Linear<P, D>> nothing;
  std::tuple<nn::Dropout<P, D>, nn::Buffer<P, D>> pair{nn::Dropout<P, D>{}, sg::zeros<sg::Weight<P>>({1}, D{})};
  std::map<std::string, nn::Buffer<std::int64_t, D>> counts;
  std::string label = "plain data";
  nn::Mode mode;
  SG_MODULE(gain, absent, list, nothing, pair, counts, label, mode)

  Everything() { counts.emplace("seen", sg::zeros<std::int64_t>({1}, D{})); }
};

struct Tree {
  nn::Parameter<double, Device> value{test::make<double>({}, {1})};
  std::vector<Tree> children;
  SG_MODULE(value, children)

  Tensor forward(const test::Tensors<double>& inputs) const { return value * inputs[0] + inputs[1]; }
};

struct Tied {
  nn::Parameter<double, Device> w{test::make<double>({1, 1}, {2})};
  SG_MODULE(w)

  Tensor forward(const Tensor& x) const { return linear(linear(x, w), w); }
};

TEST_CASE("a module finds the tensors in all its containers") {
  Everything<double, Device> net;
  CHECK(net.state_dict().keys() == Keys{"gain", "list.0.weight", "pair.1", "counts.seen"});
  Keys names;
  for (const auto& [name, parameter] : net.named_parameters()) names.push_back(name);
  CHECK(names == Keys{"gain", "list.0.weight"});
  CHECK(net.buffers().name(0) == "pair.1");
  CHECK(net.parameters().filter([](const std::string& name) { return name.ends_with("weight"); }).size() == 1);
  CHECK_ERROR(net.parameters()[2], "index 2", "2 tensors");

  net.eval();
  CHECK_FALSE(net.mode.training);
  CHECK_FALSE(std::get<0>(net.pair).mode.training);
  net.train();
  CHECK(std::get<0>(net.pair).mode.training);
}

TEST_CASE("a module may hold its own kind, and take a braced list") {
  Tree tree;
  tree.children.resize(2);
  tree.children[1].children.resize(1);
  CHECK(tree.parameters().name(3) == "children.1.children.0.value");
  const Tensor x = test::make<double>({}, {3});
  test::check_equal(tree({x, x}), {6});
  test::check_equal(std::as_const(tree)({x, x}), {6});
}

TEST_CASE("a copy shares nothing, is frozen alike and has no gradient") {
  Linear original{1, 1};
  nn::init::ones_(original.weight);
  original.bias.requires_grad_(false);
  sum(original(test::make<double>({1}, {3}))).backward();

  const Linear copy = original;
  nn::init::zeros_(original.weight);
  CHECK(copy.weight.item() == 1);
  CHECK_FALSE(copy.weight.grad());
  CHECK(copy.weight.requires_grad());
  CHECK_FALSE(copy.bias.requires_grad());

  const Tensor start = test::make<double>({1}, {1});
  const nn::Parameter<double, Device> parameter(start);
  start.zero_();
  CHECK(parameter.item() == 1);
}

TEST_CASE("a tied weight is one parameter, through a copy and a load") {
  const Tied first;
  Tied net = first;
  net.load_state_dict(first.state_dict());
  CHECK(net.parameters().size() == 1);
  sg::optim::Sgd sgd(net.parameters(), {.lr = 0.01});
  net(test::make<double>({1}, {3})).backward();
  test::check_grad(net.parameters()[0], {12});
  sgd.step();
  test::check_close(net.parameters()[0], {1.88});
  CHECK(first.w.item() == 2);
}

TEST_CASE("a frozen module gets no gradient, and passes it on") {
  Tied net;
  const Tensor x = test::leaf<double>({1}, {3});
  net.requires_grad_(false);
  net(x).backward();
  CHECK_FALSE(net.w.grad());
  test::check_grad(x, {4});
  net.requires_grad_();
  net(x).backward();
  CHECK(net.w.grad());
  net.zero_grad();
  CHECK_FALSE(net.w.grad());
}

TEST_CASE("training a parameter that is gone throws, and one that has moved does not") {
  std::vector<Tied> layers(1);
  sg::optim::Sgd sgd(layers[0].parameters(), {.lr = 0.01});
  const Tensor x = test::make<double>({1}, {3});
  const Tensor of_a_copy = Tied(layers[0])(x);
  CHECK_ERROR(of_a_copy.backward(), "destroyed or replaced", "for (auto layer : layers)");

  const Tensor y = layers[0](x);
  layers.resize(100);
  y.backward();
  sgd.step();
  test::check_close(layers[0].w + 0, {1.88});
  layers[0] = Tied{};
  CHECK_ERROR(sgd.step(), "destroyed or replaced");
}

TEST_CASE("a state is a snapshot, and loads in any precision") {
  Everything<double, Device> net;
  sg::StateDict state = net.state_dict();
  nn::init::zeros_(net.gain);
  state.get<double>("gain").zero_();
  test::check_equal(state.get<float>("gain"), {1, 1});

  Everything<sg::Mixed<sg::bf16>, Device> mixed;
  mixed.load_state_dict(state);
  test::check_close(mixed.parameters()[1], net.parameters()[1]);
  CHECK_ERROR(state.get<double>("counts.seen"), "int64", "double");
  CHECK_ERROR(state.get<double>("gains"), "no key \"gains\"");
}

TEST_CASE("strict loading lists every fault and changes nothing") {
  Everything<double, Device> net;
  sg::StateDict state = net.state_dict();
  state.set("gain", sg::full<double>({2}, 5));
  state.erase("list.0.weight");
  state.set("pair.1", sg::zeros<double>({2}));
  state.set("extra", sg::zeros<double>({1}));
  CHECK_ERROR(net.load_state_dict(state), "missing: \"list.0.weight\"", "unexpected: \"extra\"",
              "\"pair.1\" is double [2]");
  test::check_equal(net.gain + 0, {1, 1});

  const sg::LoadResult result = net.load_state_dict(state, {.strict = false});
  CHECK(result.missing_keys == Keys{"list.0.weight"});
  CHECK(result.unexpected_keys == Keys{"extra"});
  CHECK(result.mismatched_keys == Keys{"pair.1"});
  test::check_equal(net.gain + 0, {5, 5});
}

TEST_CASE("keys can be renamed, picked and merged") {
  sg::StateDict state;
  state.merge("head.", Linear{1, 1}.state_dict());
  CHECK(state.subset("head.").keys() == Keys{"weight", "bias"});
  CHECK(state.renamed([](const std::string& key) { return key == "head.bias" ? "b" : ""; }).keys() == Keys{"b"});
  CHECK_ERROR(state.renamed([](const std::string&) { return "one"; }), "both become \"one\"");

  nn::BatchNorm1d<double, Device> norm{1};
  state = norm.state_dict();
  state.erase("num_batches_tracked");
  CHECK(norm.load_state_dict(state).missing_keys.empty());
}

TEST_CASE("loading between forward and backward is noticed") {
  Tied net;
  const Tensor y = net(test::make<double>({1}, {3}));
  net.load_state_dict(net.state_dict());
  CHECK_ERROR(y.backward(), "linear", "written in place");
}

TEST_CASE("a module prints its tree and parameter counts") {
  Everything<float, Device> net;
  net.gain.requires_grad_(false);
  std::ostringstream out;
  out << net << '\n' << nn::Conv2d<float, Device>{1, 2, {3, 1}, {.stride = 2}};
  CHECK(out.str() ==
        "Everything [1,202 parameters, 2 frozen]\n"
        "  list.0: Linear(2, 600, bias=false) [1,200 parameters]\n"
        "  pair.0: Dropout(0.5)\n"
        "Conv2d(1, 2, {3, 1}, stride=2) [8 parameters]");

  Tree tree;
  tree.children.resize(2);
  tree.children[0].children.resize(1);
  out.str("");
  out << tree;
  CHECK(out.str() ==
        "Tree [4 parameters]\n"
        "  children.0: Tree [2 parameters]\n"
        "    children.0: Tree [1 parameter]\n"
        "  children.1: Tree [1 parameter]");
}

TEST_CASE("Loading throws if no key matches, even when it is not strict") {
  sg::nn::Linear<double, test::Device> net{2, 1};
  const sg::StateDict wrapped = net.state_dict().renamed([](const std::string& key) { return "module." + key; });
  CHECK_ERROR(net.load_state_dict(wrapped, {.strict = false}), "module.weight");
}

}  // namespace module_test
