#include <cstdint>
#include <sstream>

#include "support/test.hpp"

#include "samegrad/samegrad.hpp"

namespace print_test {

TEST_CASE("tensors print in aligned columns") {
  CHECK(to_string(sg::tensor<float>({{1, -2.5}, {30, 4}})) ==
        "tensor([[ 1.0000, -2.5000],\n"
        "        [30.0000,  4.0000]])");
  CHECK(to_string(sg::tensor<float>({1, test::nan, -test::inf})) == "tensor([  1.,  nan, -inf])");
  CHECK(to_string(sg::tensor<float>({1e-5, 1})) == "tensor([1.0000e-05, 1.0000e+00])");
  CHECK(to_string(sg::zeros<std::uint8_t>({2, 1, 1})) == "tensor([[[0]],\n\n        [[0]]], dtype=uint8)");
  CHECK(to_string(sg::zeros<float>({0, 3})) == "tensor([], shape=[0, 3])");
  CHECK(to_string(sg::Tensor<float>()) == "tensor(undefined)");
}

TEST_CASE("a large tensor prints its edges") {
  CHECK(to_string(sg::arange<std::int64_t>(2000)) == "tensor([   0,    1,    2,  ..., 1997, 1998, 1999], dtype=int64)");
}

TEST_CASE("a printed tensor shows its device and its place on the tape") {
  const sg::Tensor x = sg::tensor<double>(2, sg::Cpu{1}).requires_grad_();
  std::ostringstream out;
  out << x << ' ' << x * x;
  CHECK(out.str() ==
        "tensor(2., dtype=double, device=cpu:1, requires_grad=true) "
        "tensor(4., dtype=double, device=cpu:1, grad_fn=mul)");
}

}  // namespace print_test
