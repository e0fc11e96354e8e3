// Random choices. Frequencies must be within five standard deviations of their probabilities.
#include <cmath>
#include <cstdint>
#include <vector>

#include "parallel/strategies.hpp"

namespace sample_test {

using test::Device;
using test::make;
using I = std::int64_t;

void check_frequencies(const test::Tensor<I>& draws, const std::vector<double>& probabilities) {
  const auto count = static_cast<double>(draws.numel());
  I choice = 0;
  for (const double p : probabilities) {
    INFO("class " << choice);
    CHECK(std::abs(static_cast<double>(sum(draws == choice++).item()) / count - p) <=
          5 * std::sqrt(p * (1 - p) / count));
  }
}

TEST_CASE("multinomial draws in proportion to the weights, and never a class of weight 0") {
  sg::manual_seed(0);
  const auto weights = make<float>({5}, {0, 1, 0, 3, 4});
  check_frequencies(multinomial(weights, 4000, {.replacement = true}), {0, 0.125, 0, 0.375, 0.5});

  const auto draws = multinomial(weights.expand({4000, 5}), 3);
  check_frequencies(draws.select(1, 0), {0, 0.125, 0, 0.375, 0.5});
  // The sum, over first draws i, of p(i) p(j) / (1 - p(i)).
  check_frequencies(draws.select(1, 1), {0, 0.2, 0, 3.0 / 56 + 0.375, 1.0 / 14 + 0.3});
  test::check_equal(sort(draws).values, make<I>({3}, {1, 3, 4}).expand({4000, 3}));
}

TEST_CASE("bernoulli is 1 as often as it is asked to be") {
  sg::manual_seed(0);
  const auto draws = sg::cast<I>(bernoulli(make<float>({3}, {0, 0.25, 1}).expand({4000, 3})));
  check_frequencies(draws.select(1, 0), {1, 0});
  check_frequencies(draws.select(1, 1), {0.75, 0.25});
  check_frequencies(draws.select(1, 2), {0, 1});
}

TEST_CASE("randperm gives each order equally often") {
  sg::manual_seed(0);
  test::check_equal(sort(sg::randperm(300, Device{})).values, sg::arange<I>(300, Device{}));
  CHECK(sg::randperm(0, Device{}).numel() == 0);
  std::vector<I> orders;
  for (int i = 0; i < 600; ++i) {
    const std::vector<I> order = sg::randperm(3, Device{}).to_vector();
    orders.push_back(2 * order[0] + (order[1] > order[2] ? 1 : 0));
  }
  check_frequencies(sg::tensor<I>(orders, Device{}), std::vector(6, 1.0 / 6));
}

struct Nothing {
  SG_MODULE()
};

TEST_CASE("A split batch draws what a whole one does, without a gather", "[ranks]") {
  const auto draw = [](const test::Tensor<float>& p) {
    sg::manual_seed(3);
    return sg::cat({multinomial(p, 3), multinomial(p, 5, {.replacement = true}), sg::cast<I>(bernoulli(p))}, 1);
  };
  const test::Tensor<float> p = sg::linspace<float>(0.1, 0.9, 20, Device{}).reshape({5, 4});
  const auto expected = draw(p);
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Nothing nothing;
    const sg::DataParallel dp(nothing, s);
    const auto draws = draw(dp.split(s.own_rows(p)));
    CHECK(dp.traffic().gathered == 0);
    test::check_equal(gather(draws), expected);
  }
}

TEST_CASE("Weights and counts that allow no draw are refused") {
  for (const double bad : {-1.0, test::nan, test::inf}) {
    CHECK_ERROR(multinomial(make<float>({2}, {1, bad}), 1).to_vector(), "multinomial", "negative or non-finite");
    CHECK_ERROR(bernoulli(make<float>({1}, {bad})).to_vector(), "bernoulli", "outside [0, 1]");
  }
  const auto weights = make<float>({2, 2}, {1, 0, 0, 0});
  CHECK_ERROR(multinomial(weights, 1, {.replacement = true}).to_vector(), "positive weights 0");
  CHECK_ERROR(multinomial(weights[0], 2).to_vector(), "positive weights 1");
  CHECK_ERROR(multinomial(weights, 3), "3 of 2 classes without replacement");
  CHECK_ERROR(multinomial(weights, 0), "cannot draw 0");
  CHECK_ERROR(multinomial(weights.unsqueeze(0), 1), "[1, 2, 2]");
  CHECK_ERROR(sg::randperm(-1, Device{}), "randperm", "-1");
}

}  // namespace sample_test
