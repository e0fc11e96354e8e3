// A check that is compiled both with and without optimization, since a dangling operand can hide from either.
#pragma once

#include "samegrad/samegrad.hpp"
#include "support/test.hpp"

namespace test {

inline void check_returned_expression() {
  const auto log_sum_exp = [](const auto& x) {
    auto top = max(x);
    auto total = sum(exp(x - top));
    return log(total) + top;
  };
  const auto result = log_sum_exp(sg::tensor<double>({1, 2, 3}) + 1);
  check_values(result.to_vector(), {4.40760596444}, {.absolute = 1e-9});
}

}  // namespace test
