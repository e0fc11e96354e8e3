#include <cstdint>
#include <vector>

#include "support/tensors.hpp"

namespace factories_test {

using test::check_equal;
using test::Device;

TEMPLATE_TEST_CASE("factories fill every dtype", "", float, double, sg::f16, sg::bf16, std::int64_t, std::int32_t,
                   std::uint8_t, bool) {
  check_equal(sg::zeros<TestType>({2, 1}, Device{}), test::Array{{2, 1}, {0, 0}});
  check_equal(sg::ones<TestType>({3}, Device{}), test::Array{{3}, {1, 1, 1}});
  check_equal(sg::full<TestType>({}, 1, Device{}), test::Array{{}, {1}});
  check_equal(sg::zeros<TestType>({0, 3}, Device{}), test::Array{{0, 3}, {}});
  check_equal(sg::eye<TestType>(2, Device{}), test::Array{{2, 2}, {1, 0, 0, 1}});
}

TEST_CASE("extents may be integers of any type") {
  const std::size_t rows = 2;
  const std::int16_t columns = 3;
  CHECK(sg::empty<float>({rows, columns, 4U}, Device{}).shape() == sg::Shape{2, 3, 4});
}

TEST_CASE("tensor reads numbers, nested lists and vectors") {
  check_equal(sg::tensor<double>(2.5, Device{}), test::Array{{}, {2.5}});
  check_equal(sg::tensor<double>({2.5}, Device{}), test::Array{{1}, {2.5}});
  check_equal(sg::tensor<double>({1, 2.5}, Device{}), test::Array{{2}, {1, 2.5}});
  check_equal(sg::tensor<double>({{1, 2, 3}, {4, 5, 6}}, Device{}), test::Array{{2, 3}, {1, 2, 3, 4, 5, 6}});
  check_equal(sg::tensor<double>({{1}, {2}}, Device{}), test::Array{{2, 1}, {1, 2}});
  check_equal(sg::tensor<double>({{1, 2}}, Device{}), test::Array{{1, 2}, {1, 2}});
  check_equal(sg::tensor<double>(std::vector<int>{1, 2}, Device{}), {1, 2});
  check_equal(sg::tensor(std::vector<bool>{true, false}, Device{}), {1, 0});

  const std::int64_t beyond_double = (std::int64_t{1} << 60) + 1;
  CHECK(sg::tensor<std::int64_t>({beyond_double}, Device{}).item() == beyond_double);
}

TEST_CASE("arange and linspace") {
  check_equal(sg::arange<std::int64_t>(3, Device{}), {0, 1, 2});
  check_equal(sg::arange<std::int64_t>(5, -1, -2, Device{}), {5, 3, 1});
  check_equal(sg::arange<double>(1, 2, 0.375, Device{}), {1, 1.375, 1.75});
  CHECK(sg::arange<double>(2, 2, Device{}).shape() == sg::Shape{0});
  check_equal(sg::linspace<double>(1, 0, 5, Device{}), {1, 0.75, 0.5, 0.25, 0});
  check_equal(sg::linspace<double>(3, 7, 1, Device{}), {3});
}

TEST_CASE("the _like factories copy the shape, but not the need for a gradient") {
  const auto x = test::leaf<double>({2, 1}, {1, 2});
  check_equal(zeros_like(x), test::Array{{2, 1}, {0, 0}});
  check_equal(ones_like(x.t()), test::Array{{1, 2}, {1, 1}});
  check_equal(full_like(x + 1, 7), test::Array{{2, 1}, {7, 7}});
  CHECK_FALSE(empty_like(x).requires_grad());
}

TEST_CASE("factories refuse what they cannot make") {
  CHECK_ERROR(sg::zeros<float>({2, -1}, Device{}), "zeros", "[2, -1]");
  CHECK_ERROR(sg::zeros<std::uint8_t>({1LL << 32, 1LL << 32}, Device{}), "zeros", "[4294967296, 4294967296]");
  CHECK_ERROR(sg::full<std::uint8_t>({1}, 256, Device{}), "full", "256", "uint8");
  CHECK_ERROR(sg::tensor<double>({{1, 2}, {3}}, Device{}), "tensor", "[2]", "[1]");
  CHECK_ERROR(sg::arange<double>(0, 1, 0, Device{}), "arange", "steps of 0");
  CHECK_ERROR(sg::arange<std::int64_t>(3, 1, Device{}), "arange", "from 3 to 1");
  CHECK_ERROR(sg::arange<std::uint8_t>(300, Device{}), "arange", "299");
  CHECK_ERROR(sg::linspace<double>(0, 1, -1, Device{}), "linspace", "-1");
}

}  // namespace factories_test
