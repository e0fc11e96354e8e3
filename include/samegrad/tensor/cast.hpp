// Conversions between dtypes.
#pragma once

#include <array>
#include <concepts>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad {
namespace detail {

template <class To, class From, class D>
SG_DETAIL_OUTLINE Array converted(const Array& a) {
  if constexpr (std::same_as<To, From>) {
    return a;
  } else {
    const OpScope scope("cast");
    Array out = new_like(a, kind_of<To, D>, a.order());
    for_each_part(out, [&](std::size_t i) {
      const Array& part = out.parts()[i];
      std::array operands{part.strided(), a.parts()[i].strided()};
      map(Exec<D>{part.device}, CopyFunctor<To, From>{}, part.shape, operands);
    });
    scope.produced({&out, 1});
    return inheriting(std::move(out), {&a});
  }
}

/// Passes addends, which are floats for a 16-bit dtype, from a value of dtype `From` to one of dtype `To`.
template <class To, class From, class D>
void send_partial(Backward& pass) {
  if constexpr (std::same_as<From, f16>) {
    // The sum must overflow just when one device's gradient does, or the scaler would skip other steps.
    pass.send_after_sum(0, pass.grad(),
                        [](const Array& sum) { return converted<To, f16, D>(converted<f16, float, D>(sum)); });
  } else {
    pass.send(0, converted<Wide<To>, Wide<From>, D>(pass.grad()));
  }
}

template <class To, class From, class D>
SG_DETAIL_OUTLINE Tensor<To, D> cast_tensor(const Tensor<From, D>& x) {
  if constexpr (std::same_as<To, From>) {
    return x;
  } else if constexpr (Floating<To> && Floating<From>) {
    return Tensor<To, D>(record_rearrangement("cast", converted<To, From, D>(array_of(x)), x, [](Backward& pass) {
      if constexpr (Half16<To> || Half16<From>) {
        if (pass.grad().is_partial()) return send_partial<From, To, D>(pass);
      }
      pass.send(0, converted<From, To, D>(pass.grad()));
    }));
  } else {
    return wrap<To, D>(converted<To, From, D>(array_of(x)));
  }
}

}  // namespace detail

/// `x` in another dtype, or `x` itself if it has that one. Floats round to nearest, and truncate to integers. Gradients
/// flow between floating dtypes.
template <Element To, TensorLike X>
Tensor<To, detail::DeviceOf<X>> cast(const X& x) {
  return detail::cast_tensor<To>(detail::evaluated(x));
}

}  // namespace samegrad
