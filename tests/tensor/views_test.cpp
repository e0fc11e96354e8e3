#include <cstdint>

#include "support/tensors.hpp"

namespace views_test {

using test::Array;
using test::check_equal;
using Inputs = test::Tensors<double>;
using Tensor = test::Tensor<double>;

Tensor counting(const sg::Shape& shape) { return sg::arange<double>(shape.numel(), test::Device{}).reshape(shape); }

TEST_CASE("views rearrange elements") {
  const Tensor x = counting({2, 3});
  check_equal(x.reshape({-1, 2}), Array{{3, 2}, {0, 1, 2, 3, 4, 5}});
  check_equal(x.t(), Array{{3, 2}, {0, 3, 1, 4, 2, 5}});
  check_equal(x.t().flatten(), Array{{6}, {0, 3, 1, 4, 2, 5}});
  check_equal(counting({2, 2, 2}).permute({-1, 0, 1}), {0, 2, 4, 6, 1, 3, 5, 7});
  check_equal(x[-1], Array{{3}, {3, 4, 5}});
  check_equal(x[1][2], Array{{}, {5}});
  check_equal(x.select(1, 1), Array{{2}, {1, 4}});
  check_equal(x.narrow(-1, -2, 2), Array{{2, 2}, {1, 2, 4, 5}});
  check_equal(x.slice(1, -100, 100, 2), Array{{2, 2}, {0, 2, 3, 5}});
  check_equal(x.slice(1, 2, 1), Array{{2, 0}, {}});
  check_equal(x.narrow(1, 2, 1).expand({1, -1, 2}), Array{{1, 2, 2}, {2, 2, 5, 5}});
}

TEST_CASE("views add and drop dimensions") {
  const Tensor x = counting({1, 2, 1, 3});
  CHECK(x.squeeze().shape() == sg::Shape{2, 3});
  CHECK(x.squeeze(-2).shape() == sg::Shape{1, 2, 3});
  CHECK(x.squeeze(1).shape() == x.shape());
  CHECK(x.unsqueeze(-1).shape() == sg::Shape{1, 2, 1, 3, 1});
  CHECK(flatten(x, 1, 2).shape() == sg::Shape{1, 2, 3});
  CHECK(counting({}).flatten().shape() == sg::Shape{1});
  CHECK(counting({0, 3}).reshape({3, 0, 5}).shape() == sg::Shape{3, 0, 5});
}

TEST_CASE("split, chunk and unbind cut a tensor into views") {
  const Tensor x = counting({5});
  const Inputs even = x.split(2);
  REQUIRE(even.size() == 3);
  check_equal(even[2], {4});
  const Inputs sized = x.split({1, 0, 4});
  REQUIRE(sized.size() == 3);
  check_equal(sized[2], {1, 2, 3, 4});
  const Inputs two = x.split({1, 4});
  REQUIRE(two.size() == 2);
  check_equal(two[0], {0});
  CHECK(x.chunk(4).size() == 3);
  check_equal(counting({2, 3}).unbind(1).at(2), Array{{2}, {2, 5}});
}

TEST_CASE("views share memory, and copies do not") {
  const Tensor x = sg::zeros<double>({2, 3}, test::Device{});
  x.t()[2].fill_(1);
  x.view({6})[0].fill_(2);
  x.detach().contiguous()[1][0].fill_(3);
  x.clone().fill_(4);
  x.t().contiguous().fill_(5);
  check_equal(x, {2, 0, 1, 3, 0, 1});
  CHECK(x.t().strides() == sg::Shape{1, 3});
  CHECK_FALSE(x.t().is_contiguous());
  CHECK(x.t().contiguous().is_contiguous());
}

TEST_CASE("gradients pass through views") {
  const auto check = [](const test::Function<double>& view) { test::check_gradients(view, {counting({2, 3, 2})}); };
  check([](const Inputs& x) { return x[0].reshape({3, 4}); });
  check([](const Inputs& x) { return x[0].permute({1, 2, 0}).flatten(1); });
  check([](const Inputs& x) { return x[0].transpose(0, 1).contiguous().view({12}); });
  check([](const Inputs& x) { return x[0].unsqueeze(1).expand({2, 2, 2, 3, 2}); });
  check([](const Inputs& x) { return x[0].slice(1, 0, 3, 2).narrow(0, 1, 1).squeeze().clone(); });
  check([](const Inputs& x) { return x[0].split(2, 1)[0] * x[0].split(2, 1)[1] + x[0][1].select(0, -1); });
}

TEST_CASE("views refuse bad arguments") {
  const Tensor x = counting({2, 3});
  CHECK_ERROR(x.reshape({4, -1}), "reshape", "[2, 3]", "[4, -1]");
  CHECK_ERROR(x.reshape({-1, -1}), "reshape", "[-1, -1]");
  CHECK_ERROR(counting({0, 3}).reshape({0, -1}), "reshape", "[0, -1]");
  CHECK_ERROR(x.t().view({6}), "view", "[3, 2]", "use reshape");
  CHECK_ERROR(x.size(2), "size", "dimension 2", "[2, 3]");
  CHECK_ERROR(x.transpose(0, -3), "transpose", "dimension -3", "[2, 3]");
  CHECK_ERROR(x.permute({0, 0}), "permute", "[0, 0]", "[2, 3]");
  CHECK_ERROR(x.permute({0}), "permute", "[0]", "[2, 3]");
  CHECK_ERROR(x.flatten(1, 0), "flatten", "[2, 3]");
  CHECK_ERROR(x.unsqueeze(3), "unsqueeze", "dimension 3");
  CHECK_ERROR(x[2], "index 2", "[2, 3]");
  CHECK_ERROR(x[SIZE_MAX], "out of range", "[2, 3]");
  CHECK_ERROR(x[0][0][0], "select", "[]");
  CHECK_ERROR(x.narrow(1, 2, 2), "narrow", "2 elements from index 2", "[2, 3]");
  CHECK_ERROR(x.slice(0, 0, 2, -1), "slice", "-1");
  CHECK_ERROR(x.expand({2, 4}), "expand", "[2, 3]", "[2, 4]");
  CHECK_ERROR(x.split({1, 0, 1}, 1), "split", "add up to 2", "[2, 3]");
  CHECK_ERROR(x.split(0), "split", "got 0");
  CHECK_ERROR(x.chunk(0), "chunk", "got 0");
  CHECK_ERROR(counting({1, 1, 1, 1, 1, 1, 1, 1}).unsqueeze(0), "at most 8 dimensions");
}

}  // namespace views_test
