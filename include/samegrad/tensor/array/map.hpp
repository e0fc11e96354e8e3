// Runs a `map` functor over broadcast arrays, whole or split.
#pragma once

#include <array>

#include "samegrad/tensor/array/broadcast.hpp"
#include "samegrad/tensor/array/kind.hpp"

namespace samegrad::detail {

template <class T>
T only_type(Types<T>);

/// The one output of `functor` (see `core/elementwise.hpp`) at each position of the inputs. Records nothing.
template <class D, class F, class... Inputs>
Array map_arrays(const char* op, const F& functor, const Array& first, const Inputs&... rest) {
  Shape shape = first.shape;
  ((shape = broadcast_shapes(op, shape, rest.shape)), ...);
  return map_elements(op, kind_of<decltype(only_type(typename F::Outputs{})), D>, shape, {&first, &rest...},
                      [&](int device, const Shape& part, std::span<Strided> operands) {
                        map(Exec<D>{device}, functor, part, operands);
                      });
}

}  // namespace samegrad::detail
