// Element types, their run-time tags, and the precision policies of layers.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "samegrad/core/half.hpp"

namespace samegrad {
namespace detail {

using Index = std::int64_t;

/// For a `static_assert`: given a concept itself, the compiler would bury the message in notes on why it failed.
template <bool condition>
inline constexpr bool holds = condition;

template <class T>
concept Half16 = std::same_as<T, f16> || std::same_as<T, bf16>;

template <class T>
concept Number = std::is_arithmetic_v<T> || Half16<T>;

}  // namespace detail

/// The dtypes that can have gradients.
template <class T>
concept Floating = std::same_as<T, float> || std::same_as<T, double> || detail::Half16<T>;

/// The dtypes of a tensor.
template <class T>
concept Element = Floating<T> || std::same_as<T, std::int64_t> || std::same_as<T, std::int32_t> ||
    std::same_as<T, std::uint8_t> || std::same_as<T, bool>;

/// A dtype as a value, for code that handles tensors of any type.
enum class Dtype : std::uint8_t { float32, float64, float16, bfloat16, int64, int32, uint8, boolean };

inline std::string to_string(Dtype dtype) {
  constexpr std::array names{"float", "double", "f16", "bf16", "int64", "int32", "uint8", "bool"};
  return names.at(static_cast<std::size_t>(dtype));
}

template <Element T>
inline constexpr Dtype dtype_of = std::same_as<T, float>          ? Dtype::float32
                                  : std::same_as<T, double>       ? Dtype::float64
                                  : std::same_as<T, f16>          ? Dtype::float16
                                  : std::same_as<T, bf16>         ? Dtype::bfloat16
                                  : std::same_as<T, std::int64_t> ? Dtype::int64
                                  : std::same_as<T, std::int32_t> ? Dtype::int32
                                  : std::same_as<T, std::uint8_t> ? Dtype::uint8
                                                                  : Dtype::boolean;

/// The precision policy that keeps weights in float and computes in `H`, which is `f16` or `bf16`.
template <class H>
struct Mixed {
  static_assert(detail::holds<detail::Half16<H>>, "samegrad: Mixed takes f16 or bf16");
};

namespace detail {

template <class P>
struct Precision {
  using Weight = P;
  using Compute = P;
};

template <class H>
struct Precision<Mixed<H>> {
  using Weight = float;
  using Compute = H;
};

/// The type in which arithmetic on `T` is done: float for the 16-bit types, otherwise `T`.
template <class T>
using Wide = std::conditional_t<Half16<T>, float, T>;

constexpr bool is_floating(Dtype dtype) { return dtype <= Dtype::bfloat16; }

constexpr std::size_t size_of(Dtype dtype) {
  constexpr std::array<std::size_t, 8> sizes{4, 8, 2, 2, 8, 4, 1, 1};
  return sizes.at(static_cast<std::size_t>(dtype));
}

/// Calls `visit(std::type_identity<T>{})` for the `T` that `dtype` stands for.
template <class Visit>
decltype(auto) visit_dtype(Dtype dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case Dtype::float32: return visit(std::type_identity<float>{});
    case Dtype::float64: return visit(std::type_identity<double>{});
    case Dtype::float16: return visit(std::type_identity<f16>{});
    case Dtype::bfloat16: return visit(std::type_identity<bf16>{});
    case Dtype::int64: return visit(std::type_identity<std::int64_t>{});
    case Dtype::int32: return visit(std::type_identity<std::int32_t>{});
    case Dtype::uint8: return visit(std::type_identity<std::uint8_t>{});
    default: return visit(std::type_identity<bool>{});
  }
  // clang-format on
}

}  // namespace detail

/// The dtype in which a layer of precision `P` keeps its parameters.
template <class P>
using Weight = typename detail::Precision<P>::Weight;

/// The dtype of a layer's inputs and outputs under precision `P`.
template <class P>
using Compute = typename detail::Precision<P>::Compute;

}  // namespace samegrad
