#include "samegrad/backend/cpu/math.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "samegrad/backend/cpu/convert.hpp"
#include "support/test.hpp"

namespace test::math_test {

namespace math = sg::detail::math;
using V = sg::detail::cpu::Vec<float>;
using Limits = std::numeric_limits<float>;
constexpr std::size_t lanes = sg::detail::cpu::native_lanes<float>;

/// Floats from every binade, a dense cover of the range that networks use, and the special values.
std::vector<float> arguments() {
  std::vector<float> out;
  for (const float x : {0.F, 1.F, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::min(),
                        Limits::denorm_min(), 88.72283F, 88.72284F, 103.97208F, 20.F, 10.F, 0.75F}) {
    for (const float near : {x, std::nextafter(x, 0.F), std::nextafter(x, 1e3F)}) out.insert(out.end(), {near, -near});
  }
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 100003) {
    out.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  for (int i = -20000; i < 20000; ++i) out.push_back(static_cast<float>(i) * 1.37e-4F);
  for (int i = -10000; i < 10000; ++i) out.push_back(static_cast<float>(i) * 1.07e-2F);
  out.resize(out.size() / lanes * lanes);
  return out;
}

/// The error in units in the last place of float. A wrong sign, infinity or NaN is infinitely wrong.
double error_of(float actual, double expected) {
  if (std::isnan(expected) || std::isnan(actual)) return std::isnan(expected) && std::isnan(actual) ? 0 : inf;
  if (std::signbit(actual) != std::signbit(expected)) return inf;
  if (std::abs(expected) > Limits::max()) return std::isinf(actual) ? 0 : inf;
  return std::abs(actual - expected) / std::ldexp(1, std::max(std::ilogb(expected), -126) - 23);
}

void check_accuracy(V (*function)(V), double (*exact)(double), double limit) {
  const std::vector<float> xs = arguments();
  double worst = 0;
  float worst_x = 0;
  for (std::size_t i = 0; i < xs.size(); i += lanes) {
    const V result = function(sg::detail::cpu::load<V>(&xs[i]));
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const double error = error_of(result[lane], exact(xs[i + lane]));
      if (error > worst) worst_x = xs[i + lane];
      worst = std::max(worst, error);
    }
  }
  CAPTURE(worst_x);
  CHECK(worst <= limit);
}

TEST_CASE("vector functions agree with libm to a few units in the last place") {
  check_accuracy([](V x) { return math::sqrt(x); }, std::sqrt, 0.5);
  check_accuracy([](V x) { return math::fabs(x); }, std::fabs, 0);
  check_accuracy([](V x) { return math::exp(x); }, std::exp, 2);
  check_accuracy([](V x) { return math::log(x); }, std::log, 2);
  check_accuracy([](V x) { return math::expm1(x); }, std::expm1, 4);
  check_accuracy([](V x) { return math::log1p(x); }, std::log1p, 4);
  check_accuracy([](V x) { return math::tanh(x); }, std::tanh, 4);
  check_accuracy([](V x) { return math::erf(x); }, std::erf, 4);
  check_accuracy([](V x) { return math::logistic(x); },
                 [](double x) { return x < -127.5 * std::log(2.0) ? 0 : 1 / (1 + std::exp(-x)); }, 4);
}

TEMPLATE_TEST_CASE("vector and scalar 16-bit conversions give the same bits", "", sg::f16, sg::bf16) {
  const std::vector<float> xs = arguments();
  const auto count = static_cast<std::int64_t>(xs.size());
  std::vector<TestType> narrow(xs.size());
  std::vector<float> wide(xs.size());
  sg::detail::cpu::convert_run(narrow.data(), xs.data(), count);
  sg::detail::cpu::convert_run(wide.data(), narrow.data(), count);
  int differences = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const float expected = TestType(xs[i]);
    if (std::isnan(expected) && std::isnan(wide[i])) continue;  // a processor's own conversion keeps more payload
    differences += std::bit_cast<std::uint32_t>(wide[i]) != std::bit_cast<std::uint32_t>(expected) ? 1 : 0;
  }
  CHECK(differences == 0);
}

}  // namespace test::math_test
