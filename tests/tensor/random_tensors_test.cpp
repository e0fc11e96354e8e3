#include <cmath>
#include <cstdint>

#include "support/tensors.hpp"

namespace random_tensors_test {

using test::check_equal;
using test::Device;

constexpr std::int64_t draws = 20000;
const double five_sigma = 5 / std::sqrt(draws);

TEST_CASE("random numbers depend on the seed, the call and the index alone") {
  sg::manual_seed(7);
  const auto first = sg::rand<double>({6}, Device{});
  const auto second = sg::rand<double>({6}, Device{});
  CHECK(first.to_vector() != second.to_vector());

  sg::manual_seed(7);
  check_equal(sg::rand<double>({3}, sg::Cpu{1}), first.narrow(0, 0, 3));
  const auto transposed = sg::zeros<double>({3, 2}, Device{}).t();
  check_equal(transposed.uniform_(), second.reshape({2, 3}));

  sg::manual_seed(7);
  check_equal(sg::rand<float>({6}, Device{}), sg::cast<float>(first));
  sg::manual_seed(8);
  CHECK(sg::rand<double>({6}, Device{}).to_vector() != first.to_vector());
}

TEST_CASE("random numbers have their distributions' moments") {
  sg::manual_seed(0);
  const auto uniform = sg::rand<double>({draws}, Device{});
  CHECK(std::abs(mean(uniform).item() - 0.5) < five_sigma * std::sqrt(1.0 / 12));
  CHECK(std::abs(mean(uniform * uniform).item() - 1.0 / 3) < five_sigma * std::sqrt(4.0 / 45));

  const test::Tensor<double> z = (sg::normal<double>(3, 2, {draws}, Device{}) - 3) / 2;
  CHECK(std::abs(mean(z).item()) < five_sigma);
  CHECK(std::abs(mean(z * z).item() - 1) < five_sigma * std::sqrt(2));
  CHECK(std::abs(mean(z.slice(0, 1) * z.slice(0, 0, -1)).item()) < five_sigma);

  const auto dice = sg::randint<double>(-2, 4, {draws}, Device{});
  CHECK(min(dice).item() == -2);
  CHECK(max(dice).item() == 3);
  CHECK(std::abs(mean(dice).item() - 0.5) < five_sigma * std::sqrt(35.0 / 12));
}

TEST_CASE("rand never rounds up to one") {
  CHECK(max(sg::cast<double>(sg::rand<sg::bf16>({draws}, Device{}))).item() < 1);
}

TEST_CASE("random factories refuse impossible ranges") {
  CHECK_ERROR(sg::randint<std::int64_t>(3, 3, {1}, Device{}), "randint", "3 and 3");
  CHECK_ERROR(sg::randint<std::uint8_t>(0, 257, {1}, Device{}), "randint", "256", "uint8");
  CHECK_ERROR(sg::normal<double>(0, -1, {1}, Device{}), "normal", "-1");
  CHECK_ERROR(sg::zeros<double>({1}, Device{}).uniform_(2, 1), "uniform_", "2 to 1");
}

}  // namespace random_tensors_test
