// Makes split tensors whole again.
#pragma once

#include "samegrad/parallel/each_tensor.hpp"

namespace samegrad {
namespace detail {

SG_DETAIL_COMPILED AnyTensor gather_tensor(const AnyTensor& x) {
  if (!array_of(x).is_split()) return x;
  const OpScope scope("gather");
  return record(PassesGradient<>{{"gather"}}, gathered("gather", array_of(x)), {x});
}

}  // namespace detail

/// The whole batch as an ordinary tensor, through which gradients flow; or the same for each tensor in a container.
/// Across processes every rank must call it, and each gets all the rows.
template <detail::HasTensors X>
auto gather(const X& x) {
  return detail::each_tensor(x, []<class Y>(const Y& tensor) { return Y(detail::gather_tensor(tensor)); });
}

}  // namespace samegrad
