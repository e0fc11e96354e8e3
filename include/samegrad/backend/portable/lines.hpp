// What the kernels that work along one dimension have in common.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "samegrad/core/backend.hpp"
#include "samegrad/core/storage.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// Dense memory seen as [outer, length, inner]. A line runs along the middle dimension.
struct Lines {
  Index outer;
  Index length;
  Index inner;

  SG_HOST_DEVICE Index count() const { return outer * inner; }
  SG_HOST_DEVICE Index elements() const { return count() * length; }
  /// Where element `j` of a line is.
  SG_HOST_DEVICE Index offset(Index line, Index j) const { return (line / inner * length + j) * inner + line % inner; }
};

/// The type in which elements add up along a line. Integers wrap.
template <class T>
using LineSum = std::conditional_t<Floating<T>, double, std::uint64_t>;

}  // namespace samegrad::detail
