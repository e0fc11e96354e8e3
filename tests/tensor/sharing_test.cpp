#include <span>
#include <vector>

#include "samegrad/eigen.hpp"
#include "samegrad/samegrad.hpp"
#include "support/test.hpp"

namespace sharing_test {

using Values = std::vector<double>;

TEST_CASE("spans share memory in both directions") {
  Values values{1, 2, 3, 4};
  const sg::Tensor x = sg::from_span(std::span(values), {2, -1});
  x[1] *= 10;
  CHECK(values == Values{1, 2, 30, 40});
  CHECK(as_span(x[1]).data() == &values[2]);
  as_writable_span(x)[0] = 5;
  CHECK(x[0][0].item() == 5);

  CHECK_ERROR(as_span(x.t()), "as_span", "[1, 2]", "contiguous");
  CHECK_ERROR(sg::from_span(std::span(values), {3}), "from_span", "[4]", "[3]");
}

TEST_CASE("taking a writable span counts as a write") {
  const sg::Tensor w = sg::ones<double>({2}).requires_grad_();
  CHECK_ERROR(as_writable_span(w), "as_writable_span", "NoGrad");
  const sg::Tensor loss = sum(w * w);
  as_writable_span(w.detach())[0] = 2;
  CHECK_ERROR(loss.backward(), "written in place");
}

TEST_CASE("Eigen shares memory in both directions, with any strides") {
  Eigen::MatrixXd matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  const sg::Tensor x = sg::from_eigen(matrix);
  CHECK(x.to_vector() == Values{1, 2, 3, 4, 5, 6});
  sg::from_eigen(matrix.row(1)).zero_();
  CHECK(matrix(1, 2) == 0);

  as_writable_eigen(x.t())(2, 0) = 7;
  CHECK(matrix(0, 2) == 7);
  CHECK(as_eigen(x[0])(1, 0) == 2);
  CHECK_ERROR(as_eigen(x.unsqueeze(0)), "as_eigen", "[1, 2, 3]");
}

}  // namespace sharing_test
