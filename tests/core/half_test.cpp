#include "samegrad/core/half.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "support/test.hpp"

namespace test::half_test {

template <class H>
constexpr int fraction_bits = std::is_same_v<H, sg::f16> ? 10 : 7;
template <class H>
constexpr int infinity_bits = 0x7fff >> fraction_bits<H> << fraction_bits<H>;

/// The value of a non-negative pattern by IEEE 754's definition, treating infinity as the next power of two.
template <class H>
double decode(int bits) {
  const int bias = (infinity_bits<H> >> fraction_bits<H>) / 2;
  const int exponent = bits >> fraction_bits<H>;
  const double fraction = std::ldexp(bits - (exponent << fraction_bits<H>), -fraction_bits<H>);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class H>
double narrowed(float value) {
  return std::bit_cast<std::uint16_t>(H(value));
}

TEMPLATE_TEST_CASE("every 16-bit pattern widens to the value that it encodes", "", sg::f16, sg::bf16) {
  std::vector<double> actual;
  std::vector<double> expected;
  for (int bits = 0; bits < 0x10000; ++bits) {
    const int magnitude = bits & 0x7fff;
    const double size = magnitude < infinity_bits<TestType>    ? decode<TestType>(magnitude)
                        : magnitude == infinity_bits<TestType> ? inf
                                                               : nan;
    actual.push_back(static_cast<float>(std::bit_cast<TestType>(static_cast<std::uint16_t>(bits))));
    expected.push_back(bits == magnitude ? size : -size);
  }
  check_values(actual, expected, {});
  CHECK(std::signbit(actual[0x8000]));
}

TEMPLATE_TEST_CASE("narrowing to 16 bits rounds to nearest, ties to even, in every interval", "", sg::f16, sg::bf16) {
  std::vector<double> actual;
  std::vector<double> expected;
  const auto expect = [&](float value, int bits) {
    actual.insert(actual.end(), {narrowed<TestType>(value), narrowed<TestType>(-value)});
    expected.insert(expected.end(), {1.0 * bits, 1.0 * (bits | 0x8000)});
  };
  for (int bits = 0; bits < infinity_bits<TestType>; ++bits) {
    const auto middle = static_cast<float>((decode<TestType>(bits) + decode<TestType>(bits + 1)) / 2);
    expect(static_cast<float>(decode<TestType>(bits)), bits);
    expect(std::nextafter(middle, 0.0F), bits);
    expect(middle, bits + bits % 2);
    expect(std::nextafter(middle, INFINITY), bits + 1);
  }
  expect(INFINITY, infinity_bits<TestType>);
  check_values(actual, expected, {});
}

TEMPLATE_TEST_CASE("a NaN stays NaN in 16 bits, whatever its payload", "", sg::f16, sg::bf16) {
  for (const std::uint32_t bits : {0x7fc00000U, 0x7f800001U, 0x7fffffffU, 0xff800001U, 0xffffffffU}) {
    CAPTURE(bits);
    CHECK(std::isnan(static_cast<float>(TestType(std::bit_cast<float>(bits)))));
  }
}

static_assert(!std::is_convertible_v<float, sg::f16> && std::is_convertible_v<sg::f16, float>);
static_assert(!std::is_convertible_v<sg::bf16, sg::f16>);

}  // namespace test::half_test
