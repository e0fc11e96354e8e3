// Numbers as elements, and the kernel that fills memory with one.
#pragma once

#include <concepts>
#include <limits>
#include <utility>

#include "samegrad/tensor/arrays.hpp"
#include "samegrad/tensor/kind.hpp"

namespace samegrad::detail {

/// A C++ number as a `T`. Throws if an integer dtype cannot hold it.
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
