#include <cstdint>
#include <type_traits>
#include <utility>

#include "support/tensors.hpp"

namespace tensor_test {

using test::check_equal;
using test::make;
using Tensor = test::Tensor<double>;

TEST_CASE("a tensor is a handle") {
  const Tensor x = make<double>({2}, {1, 2});
  Tensor y = x;
  y.fill_(3);
  y = make<double>({1}, {4});
  check_equal(x, {3, 3});
  STATIC_REQUIRE(std::is_nothrow_move_constructible_v<Tensor>);
}

TEST_CASE("an undefined tensor throws when it is used") {
  const Tensor x;
  CHECK_FALSE(x.defined());
  CHECK_ERROR(x.shape(), "undefined");
  CHECK_ERROR(Tensor(x + 1), "undefined");
}

TEST_CASE("item needs exactly one element") {
  CHECK(make<double>({1, 1}, {4}).item() == 4);
  CHECK_ERROR(make<double>({2}, {1, 2}).item(), "item", "[2]");
  CHECK_ERROR(make<double>({0}, {}).item(), "item", "[0]");
}

TEST_CASE("casts round to nearest, truncate to integers and carry gradients") {
  const Tensor x = test::leaf<double>({4}, {-1.75, 0, 0.5, 257});
  check_equal(sg::cast<std::int64_t>(x), {-1, 0, 0, 257});
  check_equal(sg::cast<bool>(x), {1, 0, 1, 1});
  check_equal(sg::cast<sg::bf16>(x), {-1.75, 0, 0.5, 256});
  sg::cast<float>(x).backward(make<float>({4}, {1, 2, 3, 4}));
  test::check_grad(x, {1, 2, 3, 4});
}

TEST_CASE("tensors on different devices do not mix until one is moved") {
  const Tensor x = test::leaf<double>({2}, {1, 2});
  const sg::Tensor there = x.to(sg::Cpu{1});
  CHECK(there.device() == sg::Cpu{1});
  CHECK_ERROR(sg::Tensor(there * sg::ones<double>({2})), "cpu:1", "cpu:0");
  sum(there * there).backward();
  CHECK(x.grad()->device() == x.device());
  test::check_grad(x, {2, 4});

  const sg::OnDevice on{sg::Cpu{2}};
  CHECK(sg::zeros<double>({1}).device() == sg::Cpu{2});
}

TEST_CASE("writes in place") {
  const Tensor x = make<double>({2, 2}, {1, 2, 3, 4});
  x += make<double>({2}, {10, 20});
  check_equal(x, {11, 22, 13, 24});
  x[0] *= 2;
  x.t()[0] -= x[1] / 2;
  check_equal(x, {15.5, 44, 1, 24});
  x.div_(2).clamp_(1, 20).sub_(1);
  check_equal(x, {6.75, 19, 0, 11});
  check_equal(x.copy_(make<double>({2, 1}, {1, 2})), {1, 1, 2, 2});
  check_equal(x.zero_(), {0, 0, 0, 0});
}

TEST_CASE("a write in place reads all that it needs first") {
  const Tensor square = make<double>({2, 2}, {1, 2, 3, 4});
  square += square.t();
  check_equal(square, {2, 5, 5, 8});
  square -= square[0];
  check_equal(square, {0, 0, 3, 3});

  const Tensor row = sg::arange<double>(100, test::Device{});
  row.slice(0, 1).copy_(row.slice(0, 0, -1));
  check_equal(row.slice(0, 1), sg::arange<double>(99));
  row.slice(0, 2) += row.slice(0, 1, -1) * 2;
  check_equal(row.slice(0, 2), sg::arange<double>(1, 3 * 98, 3));
}

TEST_CASE("a refused write changes nothing") {
  const Tensor x = make<double>({2}, {1, 2});
  const Tensor w = test::leaf<double>({2}, {3, 4});
  CHECK_ERROR(x += make<double>({2, 2}, {1, 2, 3, 4}), "[2, 2]", "[2]");
  CHECK_ERROR(x.copy_(make<double>({3}, {1, 2, 3})), "copy_", "[3]", "[2]");
  CHECK_ERROR(x.expand({3, 2}).fill_(0), "fill_", "[3, 2]", "expanded");
  CHECK_ERROR(x += w, "requires a gradient");
  CHECK_ERROR(x.copy_(w * 2), "requires a gradient");
  CHECK_ERROR(w += 1, "NoGrad");
  CHECK_ERROR(w[0].zero_(), "NoGrad");
  check_equal(x, {1, 2});
  check_equal(w, {3, 4});

  const sg::NoGrad no_grad;
  w += 1;
  check_equal(w, {4, 5});
}

}  // namespace tensor_test
