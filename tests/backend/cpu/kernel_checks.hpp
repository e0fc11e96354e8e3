// What the tests of the matrix and convolution kernels share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <functional>
#include <random>
#include <type_traits>
#include <vector>

#include "samegrad/backend/cpu/instruction_set.hpp"
#include "samegrad/core/backend.hpp"
#include "support/test.hpp"
#include "support/threads.hpp"

namespace test::kernels {

using sg::detail::Index;
inline constexpr sg::detail::Exec<sg::Cpu> cpu{0};

/// The error allowed, as a share of the largest result. The 16-bit types round once.
template <class T>
inline constexpr double error_of = std::is_same_v<T, double>    ? 1e-13
                                   : std::is_same_v<T, float>   ? 2e-6
                                   : std::is_same_v<T, sg::f16> ? 0x1p-11 + 2e-5
                                                                : 0x1p-8 + 2e-5;

template <class T>
std::vector<T> filled(Index count, double value) {
  return std::vector<T>(static_cast<std::size_t>(count), static_cast<T>(value));
}

template <class T>
std::vector<T> uniform(Index count, std::mt19937& random) {
  std::vector<T> values = filled<T>(count, 0);
  for (T& value : values) value = static_cast<T>(static_cast<double>(random()) * 0x1p-31 - 1);
  return values;
}

template <class T>
std::vector<double> doubles(const std::vector<T>& values) {
  return {values.begin(), values.end()};
}

inline void check_share(const std::vector<double>& actual, const std::vector<double>& expected, double share,
                        Caller caller = Caller()) {
  double largest = 0;
  for (const double value : expected) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  check_values(actual, expected, {.absolute = share * largest}, caller);
}

/// Runs `body` under each instruction set that this processor has, the best last, which leaves it chosen.
inline void on_every_instruction_set(const std::function<void()>& body) {
  for (const auto set : {sg::InstructionSet::portable, sg::InstructionSet::avx2, sg::InstructionSet::avx512}) {
    if (set > sg::detail::cpu::best_instruction_set()) break;
    INFO(to_string(set));
    sg::set_instruction_set(set);
    body();
  }
}

inline void check_same_bits_on_any_threads(const std::function<std::vector<double>()>& compute,
                                           Caller caller = Caller()) {
  const Threads one(1);
  const std::vector<double> expected = compute();
  for (const int count : {2, 3, 8}) {
    INFO(count << " threads");
    const Threads several(count);
    check_values(compute(), expected, {}, caller);
  }
}

}  // namespace test::kernels
