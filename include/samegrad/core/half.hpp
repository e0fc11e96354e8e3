// The two 16-bit floating-point types. They only store: arithmetic on them happens in float.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "samegrad/core/config.hpp"

namespace samegrad {
namespace detail {

/// `std::bit_cast`, for device code too.
template <class To, class From>
SG_HOST_DEVICE SG_DETAIL_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// The conversions are branch-free and generic, so that one definition serves a float and its 32-bit pattern, or SIMD
// vectors of both. They round to nearest, ties to even, and keep infinities, NaN and subnormals.

struct Bfloat16Format {
  template <class F, class U>
  SG_HOST_DEVICE SG_DETAIL_INLINE static F widen(const U& half) {
    return bits_as<F>(half << 16);
  }
  template <class U, class F>
  SG_HOST_DEVICE SG_DETAIL_INLINE static U narrow(const F& value) {
    const U bits = bits_as<U>(value);
    return (value != value ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  }
};

struct Float16Format {
  template <class F, class U>
  SG_HOST_DEVICE SG_DETAIL_INLINE static F widen(const U& half) {
    const U magnitude = (half & 0x7fffU) << 13;
    const U normal = magnitude + (112U << 23);
    const U subnormal = bits_as<U>(bits_as<F>(normal + (1U << 23)) - 0x1p-14F);
    const U finite = magnitude < (1U << 23) ? subnormal : normal;
    return bits_as<F>((magnitude >= (31U << 23) ? normal + (112U << 23) : finite) | ((half & 0x8000U) << 16));
  }
  template <class U, class F>
  SG_HOST_DEVICE SG_DETAIL_INLINE static U narrow(const F& value) {
    const U bits = bits_as<U>(value);
    const U magnitude = bits & 0x7fffffffU;
    // Adding 0.5 lets the adder do the rounding of a subnormal result.
    const U subnormal = bits_as<U>(bits_as<F>(magnitude) + 0.5F) - (126U << 23);
    const U normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    const U finite = magnitude < (113U << 23) ? subnormal : normal;
    const U special = magnitude > 0x7f800000U ? U{} + 0x7e00U : U{} + 0x7c00U;
    return (magnitude >= (143U << 23) ? special : finite) | ((bits >> 16) & 0x8000U);
  }
};

template <class Format>
class Half {
 public:
  Half() = default;
  template <class T, class = std::enable_if_t<std::is_convertible_v<T, float>>>
  SG_HOST_DEVICE explicit Half(T value)
      : bits_(static_cast<std::uint16_t>(Format::template narrow<std::uint32_t>(static_cast<float>(value)))) {}

  SG_HOST_DEVICE operator float() const {  // NOLINT(google-explicit-constructor): widening loses nothing
    return Format::template widen<float>(std::uint32_t{bits_});
  }

 private:
  std::uint16_t bits_;
};

}  // namespace detail

/// IEEE half precision. Made from a number explicitly; converts to `float` implicitly.
using f16 = detail::Half<detail::Float16Format>;
/// bfloat16: the range of `float` with 8 bits of precision. Converts as `f16` does.
using bf16 = detail::Half<detail::Bfloat16Format>;

}  // namespace samegrad
