// Numbers as elements, and the kernel that fills memory with one.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <utility>

#include "samegrad/tensor/array/arrays.hpp"
#include "samegrad/tensor/array/kind.hpp"

namespace samegrad::detail {

/// Whether a finite number would become infinite as a `T`.
template <Floating T, Number S>
bool overflows(S value) {
  return std::isinf(static_cast<Wide<T>>(static_cast<T>(value))) && !std::isinf(static_cast<long double>(value));
}

/// A C++ number as a `T`. Throws if it is out of that dtype's range.
template <class T, Number S>
T to_element(const char* op, S value) {
  static_assert(
      holds<(Floating<T> || std::integral<S>)>,
      "samegrad: an integer tensor cannot take a floating-point number; cast the tensor, as in cast<float>(x)");
  if constexpr (std::integral<T> && std::integral<S>) {
    if (std::cmp_less(+value, +std::numeric_limits<T>::min()) ||
        std::cmp_greater(+value, +std::numeric_limits<T>::max())) {
      fail(op, +value, " is out of range for ", dtype_of<T>);
    }
  }
  if constexpr (Floating<T> && !std::same_as<T, S>) {
    if (overflows<T>(value)) {
      fail(op, static_cast<double>(value), " is out of range for ", dtype_of<T>,
           "; write a smaller number, or an infinity");
    }
  }
  return static_cast<T>(value);
}

template <class T>
struct FillFunctor {
  T* out;
  T value;

  SG_HOST_DEVICE void operator()(Index i) const { out[i] = value; }
};

/// Fills a new, dense array, and returns it.
template <class D, class T>
SG_DETAIL_OUTLINE Array filled(Array a, T value) {
  for (const Array& part : a.parts()) {
    for_each(Exec<D>{part.device}, part.numel(), FillFunctor<T>{part.data<T>(), value}, 1);
  }
  return a;
}

}  // namespace samegrad::detail
