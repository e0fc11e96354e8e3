// Finds the operation that first makes a NaN.
#pragma once

#include <cmath>
#include <cstddef>
#include <type_traits>
#include <vector>

#include "samegrad/autograd/observer.hpp"
#include "samegrad/core/math.hpp"
#include "samegrad/tensor/array/arrays.hpp"

namespace samegrad {

/// Until the end of the scope, an operation on this thread throws `Error` if its result, forward or backward, holds a
/// NaN, even one that a later `where` would drop. Expressions do not fuse and every result is read on the host, so this
/// is for finding a fault and not for training.
class [[nodiscard]] DetectAnomaly final : detail::Observer {
 public:
  DetectAnomaly() { ++detail::unfused_scopes(); }
  ~DetectAnomaly() { --detail::unfused_scopes(); }

 private:
  void produced(const detail::OpScope& scope, const detail::Array& result) override {
    detail::Index count = 0;
    for (const detail::Array& part : result.parts()) count += count_nans(part);
    if (count == 0) return;
    const detail::OpScope* node = &scope;
    while (node != nullptr && !node->backward) node = node->outer;
    detail::fail(node != nullptr ? node->op : scope.op, "the ", node != nullptr ? "backward" : "forward",
                 " pass gave NaN in ", count, " of the elements of a result of shape ", result.shape);
  }

  static detail::Index count_nans(const detail::Array& part) {
    detail::Index count = 0;
    detail::visit_dtype(part.kind->dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (Floating<T>) {
        std::vector<T> values(static_cast<std::size_t>(part.numel()));
        detail::download(values.data(), part);
        for (const T value : values) count += std::isnan(detail::convert<double>(value)) ? 1 : 0;
      }
    });
    return count;
  }
};

}  // namespace samegrad
