#include "support/returned_expression.hpp"
#include "support/tensors.hpp"

namespace expr_test {

using test::check_equal;
using test::check_grad;
using test::leaf;
using test::make;
using Tensor = test::Tensor<double>;

TEST_CASE("temporaries fuse into one kernel forward and one backward") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const Tensor seed = make<double>({2}, {1, 1});
  const sg::Profiler profiler;
  const Tensor y = (x * x + 1) * x;
  y.backward(seed);
  REQUIRE(profiler.totals().size() == 2);
  CHECK(profiler.totals()[0].calls + profiler.totals()[1].calls == 2);
  check_grad(x, {4, 13});
}

TEST_CASE("a named expression is evaluated once, and is then that tensor") {
  const Tensor x = make<double>({2}, {-1, 2});
  auto h = relu(x);
  h = h + 1;
  check_equal(h, {1, 3});
  h.requires_grad_();
  x.zero_();
  sum(h * h).backward();
  check_grad(h, {2, 6});

  const auto shifted = x + 1;
  const Tensor alias = shifted;
  shifted[0].fill_(7);
  check_equal(alias, {7, 1});
}

TEST_CASE("an expression outlives the function that built it") { test::check_returned_expression(); }

TEST_CASE("an expression that is used and then returned keeps its value and its tape") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const auto returned = [&] {
    auto square = x * x;
    CHECK(square[1].item() == 4);
    return square;
  };
  const Tensor y = returned() * (x + 1) + 1;
  check_equal(y, {3, 13});
  sum(y + returned()).backward();
  check_grad(x, {7, 20});
}

TEST_CASE("an expression refuses an operand that was written before its first use") {
  const Tensor x = make<double>({2}, {1, 2});
  const auto doubled = x * 2;
  x.zero_();
  CHECK_ERROR(doubled.to_vector(), "mul", "[2]", "written in place");
}

TEST_CASE("an expression remembers the grad mode in which it took each operand") {
  const Tensor x = leaf<double>({}, {3});
  const auto untracked = [&] {
    const sg::NoGrad no_grad;
    return x * x;
  };
  (untracked() * x).backward();
  check_grad(x, {9});

  const auto tracked = x * x;
  {
    const sg::NoGrad no_grad;
    CHECK(tracked.item() == 9);
  }
  tracked.backward();
  check_grad(x, {9 + 6});
}

TEST_CASE("a branch that is not taken gives no NaN") {
  const Tensor x = leaf<double>({3}, {-1, 0, 4});
  SECTION("fused") { sum(where(x > 0, sqrt(x), x)).backward(); }
  SECTION("in steps") {
    const Tensor root = sqrt(x);
    const Tensor chosen = where(x > 0, root, x);
    sum(chosen).backward();
  }
  check_grad(x, {1, 1, 0.25});

  x.zero_grad();
  sum(where(x < 1, sqrt(x), x)).backward();
  check_grad(x, {test::nan, test::inf, 1});
}

TEST_CASE("an expression of more operands than one kernel takes is evaluated in parts") {
  const Tensor x = leaf<double>({2}, {1, 2});
  const Tensor y = x + x + x + x + x + x + x + x + x + x + x + x + x + x + x + x + x + x * x;
  check_equal(y, {18, 38});
  sum(y).backward();
  check_grad(x, {19, 21});
}

TEST_CASE("empty and 0-d tensors broadcast") {
  const Tensor scale = leaf<double>({}, {2});
  const Tensor none = leaf<double>({0, 1}, {});
  const Tensor y = none * scale + make<double>({3}, {1, 2, 3});
  CHECK(y.shape() == sg::Shape{0, 3});
  sum(y).backward();
  check_grad(scale, {0});
  check_grad(none, test::Array{{0, 1}, {}});
}

TEST_CASE("shapes that do not broadcast are refused where the expression is written") {
  CHECK_ERROR(make<double>({2, 1}, {1, 2}) * 2 + make<double>({3, 1}, {1, 2, 3}), "add", "[2, 1]", "[3, 1]");
}

struct Cube {
  SG_HOST_DEVICE static double value(double x) { return x * x * x; }
  SG_HOST_DEVICE static double derivative(double x) { return 3 * x * x; }
};

struct Harmonic {
  SG_HOST_DEVICE static double value(double a, double b) { return a * b / (a + b); }
  SG_HOST_DEVICE static double derivative(int argument, double a, double b) {
    return (argument == 0 ? b * b : a * a) / ((a + b) * (a + b));
  }
};

TEST_CASE("users' scalar functions fuse with the library's") {
  const auto function = [](const test::Tensors<double>& x) {
    return Tensor(sg::elementwise<Harmonic>(sg::elementwise<Cube>(x[0] + 1), x[1]));
  };
  const test::Tensors<double> inputs{make<double>({2}, {0, 1}), make<double>({2, 1}, {1, 8})};
  test::check_close(function(inputs), {0.5, 8.0 / 9, 8.0 / 9, 4});
  test::check_gradients(function, inputs, {.second = false});
}

}  // namespace expr_test
