// Members that stand for free functions. Expected values are arithmetic.
#include <type_traits>

#include "support/tensors.hpp"

namespace shorthands_test {

TEST_CASE("Common operations can be called as members, on tensors and on expressions") {
  const auto x = test::leaf<double>({2, 2}, {1, -2, 3, 4});
  test::check_equal(x.sum(), {6});
  test::check_equal(x.mean(0), {2, 1});
  CHECK(x.sum({0, 1}, {.keepdim = true}).shape() == sg::Shape{1, 1});
  test::check_equal(x.std(1, {.correction = 0}), {1.5, 0.5});
  test::check_equal(x.argmax(1), {0, 1});
  test::check_equal((x > 0).sum(), {3});
  test::check_equal(x.abs().max(), {4});
  test::check_equal(x.matmul(x), {-5, -10, 15, 10});
  test::check_equal(x.clamp(0, 2), {1, 0, 2, 2});
  const auto named = x - 1;
  named.pow(2).sum().backward();
  test::check_grad(x, {0, -6, 4, 6});
  static_assert(std::is_same_v<decltype((x - 1).square()), decltype(square(x - 1))>, "a temporary still fuses");
}

TEST_CASE("Members take the options and lists of their functions") {
  const auto x = test::leaf<double>({2, 2}, {3, -4, 12, 5});
  CHECK(x.argmax(1, {.keepdim = true}).shape() == sg::Shape{2, 1});
  CHECK(x.argmin(0, {.keepdim = true}).shape() == sg::Shape{1, 2});
  CHECK((-x).argmax(1, {.keepdim = true}).shape() == sg::Shape{2, 1});
  CHECK(x.argmax(1, true).shape() == sg::Shape{2, 1});
  CHECK(x.argmax(std::int64_t{1}, sg::ReduceOptions{.keepdim = true}).shape() == sg::Shape{2, 1});
  test::check_equal(x.norm(2, 1), {5, 13});
  test::check_equal(x.norm(1, {0, 1}), {24});
  CHECK(x.norm(2, 1, {.keepdim = true}).shape() == sg::Shape{2, 1});
  test::check_equal(x.topk(1, 1, {.largest = false}).values, {-4, 5});
}

}  // namespace shorthands_test
