#include "support/tensors.hpp"

namespace custom_op_test {

using test::leaf;
using Tensor = test::Tensor<double>;
using Tensors = test::Tensors<double>;

Tensor product(const Tensor& a, const Tensor& b) {
  return sg::custom_op("product", a * b, {a, b}, {a, b}, [](const Tensor& grad, const Tensors& saved) -> Tensors {
    return {grad * saved[1], grad * saved[0]};
  });
}

/// Passes `x` on, and gives it `gradients`.
Tensor with_gradients(const Tensor& x, const Tensors& gradients) {
  return sg::custom_op("fixed", x, {x}, {},
                       [=](const Tensor& /*grad*/, const Tensors& /*saved*/) { return gradients; });
}

TEST_CASE("a user's operation joins the tape") {
  const Tensor a = leaf<double>({2}, {1, 2});
  const Tensor b = leaf<double>({2}, {3, 4});
  test::check_gradients([](const Tensors& x) { return product(x[0], x[1]); }, {a, b}, {.second = false});

  const Tensor loss = sum(product(a, b));
  b.detach().zero_();
  CHECK_ERROR(loss.backward(), "product", "written in place");
}

TEST_CASE("a user's backward may give no gradient, but not a wrong shape or count") {
  const Tensor x = leaf<double>({2}, {1, 2});
  sum(with_gradients(x * x, {Tensor()})).backward();
  CHECK_FALSE(x.grad());
  CHECK_ERROR(sum(with_gradients(x, {})).backward(), "fixed", "0 gradients for 1");
  CHECK_ERROR(sum(with_gradients(x, {x[0]})).backward(), "fixed", "[]", "[2]");
}

TEST_CASE("gradcheck names the first wrong derivative") {
  const Tensor x = leaf<double>({2}, {1, 2});
  CHECK(sg::gradcheck([](const Tensor& y) { return y * y; }, x));
  CHECK_ERROR(sg::gradcheck([](const Tensor& y) { return y[0] + y[1].detach(); }, x), "element 1 of input 0 is 0");
  CHECK_ERROR(sg::gradcheck([](const Tensor& y) { return y; }, x.detach()), "no input requires a gradient");
  CHECK_FALSE(x.grad());
}

}  // namespace custom_op_test
