// Inputs for tests in which the values do not matter.
#pragma once

#include "support/tensors.hpp"

namespace test {

/// Standard normal, and requiring a gradient.
template <class T = double>
Tensor<T> noise(const sg::Shape& shape) {
  return sg::randn<T>(shape, Device{}).requires_grad_();
}

}  // namespace test
