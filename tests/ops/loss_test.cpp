// The losses: values and gradients against PyTorch, 16-bit inputs, split batches and bad arguments.
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "parallel/strategies.hpp"
#include "support/tensors.hpp"

namespace loss_test {

using sg::Reduction;
using test::check_close;
using test::check_equal;
using test::check_grad;
using test::leaf;
using test::make;
using Inputs = test::Tensors<double>;

template <class T>
test::Tensor<std::int64_t> labels(const test::Tensor<T>& x) {
  return sg::cast<std::int64_t>(x);
}

/// Under their names in the fixture.
template <class T = double, class Wide = T>
std::vector<std::pair<std::string, std::function<test::Tensor<Wide>(const test::Tensors<T>&, Reduction)>>> losses() {
  using List = test::Tensors<T>;
  const test::Tensor<Wide> weight = make<Wide>({3}, {0.5, 2, 1.25});
  return {
      {"ce", [=](const List& x, Reduction r) { return cross_entropy(x[0], labels(x[1]), {.reduction = r}); }},
      {"ce_general",
       [=](const List& x, Reduction r) {
         return cross_entropy(x[0], labels(x[1]),
                              {.weight = weight, .ignore_index = -1, .reduction = r, .label_smoothing = 0.25});
       }},
      {"ce_unbatched", [=](const List& x, Reduction r) { return cross_entropy(x[0], labels(x[1]), {.reduction = r}); }},
      {"ce_soft",
       [=](const List& x, Reduction r) {
         return cross_entropy(x[0], x[1], {.weight = weight, .reduction = r, .label_smoothing = 0.25});
       }},
      {"nll",
       [=](const List& x, Reduction r) {
         return nll_loss(x[0], labels(x[1]), {.weight = weight, .ignore_index = -1, .reduction = r});
       }},
      {"mse", [=](const List& x, Reduction r) { return mse_loss(x[0], x[1], {.reduction = r}); }},
      {"l1", [=](const List& x, Reduction r) { return l1_loss(x[0], x[1], {.reduction = r}); }},
      {"smooth_l1",
       [=](const List& x, Reduction r) { return smooth_l1_loss(x[0], x[1], {.reduction = r, .beta = 0.75}); }},
      {"huber", [=](const List& x, Reduction r) { return huber_loss(x[0], x[1], {.reduction = r, .delta = 0.75}); }},
      {"bce_logits",
       [=](const List& x, Reduction r) { return binary_cross_entropy_with_logits(x[0], x[1], {.reduction = r}); }},
      {"bce_logits_weighted",
       [=](const List& x, Reduction r) {
         return binary_cross_entropy_with_logits(x[0], x[1],
                                                 {.weight = weight, .reduction = r, .pos_weight = weight + 1});
       }},
      {"bce", [=](const List& x,
                  Reduction r) { return binary_cross_entropy(x[0], x[1], {.weight = weight, .reduction = r}); }},
      {"kl", [=](const List& x, Reduction r) { return kl_div(x[0], x[1], {.reduction = r}); }},
      {"kl_log", [=](const List& x, Reduction r) { return kl_div(x[0], x[1], {.reduction = r, .log_target = true}); }},
  };
}

void for_each_loss(
    const std::function<void(const test::Fixture&, const std::string&, const test::Function<double>&)>& check) {
  const test::Fixture fixture("loss");
  const std::pair<const char*, Reduction> reductions[] = {
      {"_none", Reduction::none}, {"_mean", Reduction::mean}, {"_sum", Reduction::sum}};
  for (const auto& loss : losses()) {
    for (const auto& reduction : reductions) {
      INFO(loss.first << reduction.first);
      check(fixture, loss.first + reduction.first, [&](const Inputs& x) { return loss.second(x, reduction.second); });
    }
  }
}

TEST_CASE("losses and their gradients are PyTorch's") {
  for_each_loss([](const test::Fixture& fixture, const std::string& name, const test::Function<double>& loss) {
    test::check_fixture<double>(fixture, name, loss);
  });
  test::check_fixture<double>(test::Fixture("loss"), "kl_batchmean",
                              [](const Inputs& x) { return kl_div(x[0], x[1], {.reduction = Reduction::batchmean}); });
}

TEST_CASE("the gradients of losses are finite differences") {
  for_each_loss([](const test::Fixture& fixture, const std::string& name, const test::Function<double>& loss) {
    const auto input = make<double>(fixture[name + ".in0"]);
    const auto target = make<double>(fixture[name + ".in1"]);
    if (name.starts_with("l1")) return test::check_gradients(loss, {input + 0.01, target});  // off its kink
    if (fixture.contains(name + ".grad1")) return test::check_gradients(loss, {input, target});
    test::check_gradients([&](const Inputs& x) { return loss({x[0], target}); }, {input});
  });
}

struct Nothing {
  int unused = 0;
  SG_MODULE(unused)
};

TEST_CASE("losses of split batches are those of the whole, and gather nothing", "[ranks]") {
  Nothing model;
  for (const test::Strategy& strategy : test::strategies()) {
    INFO(strategy);
    const sg::DataParallel dp(model, strategy);
    for_each_loss([&](const test::Fixture& fixture, const std::string& name, const test::Function<double>& loss) {
      if (name.starts_with("ce_unbatched")) return;
      const auto input = strategy.own_rows(make<double>(fixture[name + ".in0"])).requires_grad_();
      const auto target = make<double>(fixture[name + ".in1"]);
      const auto expected = strategy.own_rows(make<double>(fixture[name + ".grad0"]));
      // A whole target is sliced to match.
      for (const auto& given : {dp.split(strategy.own_rows(target)), target}) {
        input.zero_grad();
        dp.reset_traffic();
        const test::Tensor<double> out = loss({dp.split(input), given});
        CHECK(dp.traffic().gathered == 0);
        sum(out * make<double>(fixture[name + ".out_grad"])).backward();
        check_close(sg::gather(out), fixture[name + ".out"]);
        check_grad(input, expected);
      }
    });
  }
}

TEST_CASE("losses of 16-bit inputs are computed in float") {
  const test::Fixture fixture("loss");
  for (const auto& loss : losses<sg::bf16, float>()) {
    const std::string name = loss.first + "_mean";
    INFO(name);
    const auto input = make<sg::bf16>(fixture[name + ".in0"]).requires_grad_();
    const test::Tensor<float> out = loss.second({input, make<sg::bf16>(fixture[name + ".in1"])}, Reduction::mean);
    out.backward(make<float>(fixture[name + ".out_grad"]));
    check_close(out, fixture[name + ".out"]);
    check_grad(input, fixture[name + ".grad0"]);
  }

  // Neither 300^2 nor the sum fits f16.
  const auto x = leaf<sg::f16>({2}, {300, -300});
  const test::Tensor<float> squares = mse_loss(x, make<float>({2}, {0.5, 0}));
  check_equal(squares, {(299.5 * 299.5 + 90000) / 2});
  squares.backward();
  check_grad(x, {299.5, -300});

  const auto logits = leaf<sg::f16>({1, 3}, {1, 2, 3});
  const test::Tensor<float> by_label = cross_entropy(logits, make<std::uint8_t>({1}, {2}));
  const test::Tensor<float> by_probability = cross_entropy(logits, make<float>({1, 3}, {0, 0, 1}));
  check_close(by_label, {0.407605964444});
  check_close(by_probability, {0.407605964444});
  (by_label + by_probability).backward();
  check_grad(logits, {0.180061146341, 0.48945694211, -0.66951808845});
}

TEST_CASE("losses at their edges") {
  const auto logits = leaf<double>({2, 2}, {1000, -test::inf, test::nan, 0});
  SECTION("an ignored row is not read") {
    const auto loss = cross_entropy(logits, make<std::int64_t>({2}, {0, -100}));
    loss.backward();
    check_equal(loss, {0});
    check_grad(logits, {0, 0, 0, 0});
  }
  SECTION("every row is ignored") {
    const auto loss = cross_entropy(logits, make<std::int64_t>({2}, {1, 1}), {.ignore_index = 1});
    loss.backward();
    check_equal(loss, {test::nan});
    check_grad(logits, {0, 0, 0, 0});
  }
  SECTION("a masked class of probability 0 adds nothing") {
    const auto loss = cross_entropy(logits[0], make<double>({2}, {1, 0}));
    loss.backward();
    check_equal(loss, {0});
    check_grad(logits, {0, 0, 0, 0});
  }
  SECTION("NaN shows") { check_equal(cross_entropy(logits, make<std::int64_t>({2}, {0, 1})), {test::nan}); }
  SECTION("an empty batch") {
    const auto none = logits.narrow(0, 0, 0);
    check_equal(cross_entropy(none, make<std::int64_t>({0}, {}), {.reduction = Reduction::sum}), {0});
    check_equal(mse_loss(none, none, {.reduction = Reduction::sum}), {0});
    check_equal(mse_loss(none, none), {test::nan});
  }
  SECTION("smooth L1 with a beta of 0 is L1") {
    const auto x = leaf<double>({3}, {-2, 0, 1});
    const auto loss = smooth_l1_loss(x, zeros_like(x), {.reduction = Reduction::sum, .beta = 0});
    loss.backward();
    check_equal(loss, {3});
    check_grad(x, {-1, 0, 1});
  }
  SECTION("logarithms of binary cross-entropy stop at -100") {
    check_equal(binary_cross_entropy(make<double>({3}, {0, 1, 1}), make<double>({3}, {1, 0, 1}),
                                     {.reduction = Reduction::none}),
                {100, 100, 0});
  }
  SECTION("0-d tensors") { check_equal(l1_loss(make<double>({}, {2}), make<double>({}, {5})), {3}); }
}

TEST_CASE("losses refuse bad arguments") {
  const auto x = make<double>({3, 1}, {0.5, 0.25, 1.5});
  const auto y = make<double>({3}, {0, 0, 0});
  for (const auto& loss : losses()) {
    if (loss.first == "bce" || loss.first == "bce_logits_weighted") continue;
    const bool has_labels = loss.first == "nll" || (loss.first.starts_with("ce") && loss.first != "ce_soft");
    const Inputs mismatched{has_labels || loss.first == "ce_soft" ? x.t() : x, y};
    CHECK_ERROR(loss.second(mismatched, Reduction::mean), to_string(mismatched[0].shape()), "[3]");
  }
  CHECK_ERROR(cross_entropy(x, make<std::int64_t>({3}, {0, 7, 0})).item(), "cross_entropy", "label 7", "from 0 to 0");
  CHECK_ERROR(cross_entropy(x, make<std::int64_t>({3}, {0, -1, 0})).item(), "label -1", "-100");
  CHECK_ERROR(cross_entropy(y[0], labels(y[0])), "[N, C]", "[]");
  CHECK_ERROR(cross_entropy(x, labels(y), {.weight = y}), "weight", "[1]", "[3]");
  CHECK_ERROR(cross_entropy(x, labels(y), {.weight = leaf<double>({1}, {1})}), "weight", "detach");
  CHECK_ERROR(cross_entropy(x, labels(y), {.label_smoothing = 1.5}), "label_smoothing", "1.5");
  CHECK_ERROR(cross_entropy(x, x, {.ignore_index = 0}), "ignore_index 0", "probabilities");
  CHECK_ERROR(smooth_l1_loss(x, x, {.beta = -1}), "beta", "-1");
  CHECK_ERROR(huber_loss(x, x, {.delta = 0}), "delta", "0");
  CHECK_ERROR(binary_cross_entropy(x, x).item(), "binary_cross_entropy", "to 2", "from 0 to 1");
  CHECK_ERROR(binary_cross_entropy_with_logits(x, x, {.pos_weight = y}), "pos_weight", "[3]", "[3, 1]");

  const auto w = leaf<double>({3}, {1, 2, 3});
  const auto loss = mse_loss(w, y);
  y.fill_(1);
  CHECK_ERROR(loss.backward(), "mse_loss");
}

}  // namespace loss_test
