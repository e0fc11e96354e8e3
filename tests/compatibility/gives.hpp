// Checks the type of a result.
#pragma once

#include <concepts>
#include <cstdint>

#include "samegrad/samegrad.hpp"
#include "support/test.hpp"

namespace compatibility {

using Floats = sg::Tensor<float, sg::Cpu>;
using Longs = sg::Tensor<std::int64_t, sg::Cpu>;
using Bytes = sg::Tensor<std::uint8_t, sg::Cpu>;
using Mask = sg::Tensor<bool, sg::Cpu>;

/// Compiles only if each value is, or converts by itself to, a `Result`.
template <class Result, std::convertible_to<Result>... Values>
void gives(const Values&... /*values*/) {}

}  // namespace compatibility
