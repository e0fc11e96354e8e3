// Reads a state that consists of a few numbers.
#pragma once

#include <array>
#include <cstddef>

#include "samegrad/io/input_file.hpp"
#include "samegrad/nn/state_dict.hpp"

namespace samegrad::detail {

/// Throws unless the state is exactly these 0-d tensors of dtype `T`.
template <class T, std::size_t count>
SG_DETAIL_OUTLINE std::array<T, count> get_scalars(const char* op, const StateDict& state,
                                                   const std::array<const char*, count>& names) {
  std::array<T, count> values{};
  for (std::size_t i = 0; i < count; ++i) {
    if (!state.contains(names[i])) fail(op, "the state lacks ", in_quotes(names[i]));
    const Array& array = stored(state, names[i]);
    if (array.kind->dtype != dtype_of<T> || array.rank() != 0) {
      fail(op, in_quotes(names[i]), " must be ", dtype_of<T>, " [], got ", array.kind->dtype, " ", array.shape);
    }
    values[i] = *array.data<T>();
  }
  if (std::cmp_not_equal(state.size(), count))
    fail(op, "the state must have ", count, " entries, and has ", state.size());
  return values;
}

}  // namespace samegrad::detail
