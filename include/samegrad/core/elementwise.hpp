// What every back end's `map` and `reduce` take.
//
//   map(exec, functor, shape, operands)
//   reduce(exec, reducer, functor, shape, dims, operands)
//
// `operands` lists the outputs and then the inputs, with strides already broadcast to `shape`; a kernel may reorder
// the strides. A functor names its `Inputs` and `Outputs` as `Types`, and the one type `Compute` that all of them are
// converted to and from. It is called as `functor(const V* in, V* out)`, where V is `Compute` or, if `simd` is true,
// perhaps a vector of it. An output with null data is dropped and such an input is never used. An output with the same
// data as an earlier output is added to it. An output may be an input, but may not overlap one in any other way.
//
// `reduce` folds the functor's one output over the dimensions whose bits are set in `dims`. Its output is dense, with
// stride 0 along those.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "samegrad/core/backend.hpp"
#include "samegrad/core/layout.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail {

inline constexpr int max_operands = 40;

/// The `Compute` type for elements of type `T`.
template <class T>
using Arithmetic = std::conditional_t<std::same_as<T, bool>, std::uint8_t, Wide<T>>;

/// Copies, converting.
template <class To, class From = To>
struct CopyFunctor {
  using Compute = Arithmetic<From>;
  using Inputs = Types<From>;
  using Outputs = Types<To>;
  static constexpr bool simd = true;

  template <class V>
  SG_HOST_DEVICE void operator()(const V* in, V* out) const {
    out[0] = in[0];
  }
};

template <class T>
struct AddFunctor {
  using Compute = Arithmetic<T>;
  using Inputs = Types<T, T>;
  using Outputs = Types<T>;
  static constexpr bool simd = true;

  template <class V>
  SG_HOST_DEVICE void operator()(const V* in, V* out) const {
    out[0] = in[0] + in[1];
  }
};

/// Puts the dimensions in `order`, drops those of one element and merges neighbours that every operand steps through
/// evenly. Rewrites the strides, and returns the shape that goes with them, of at least one dimension.
SG_DETAIL_COMPILED Shape coalesce(const Shape& shape, const Shape& order, std::span<Strided> operands) {
  Shape merged;
  Shape last;  // for each merged dimension, the fastest one in it
  for (const Index d : order) {
    if (shape[d] == 1) continue;
    bool even = !merged.empty();
    for (std::size_t k = 0; even && k < operands.size(); ++k) {
      even = operands[k].strides[last.back()] == operands[k].strides[d] * shape[d];
    }
    if (even) {
      merged[merged.rank() - 1] *= shape[d];
      last[last.rank() - 1] = d;
    } else {
      merged.push_back(shape[d]);
      last.push_back(d);
    }
  }
  if (merged.rank() == 1 && shape.rank() == 1) return merged;
  for (Strided& operand : operands) {
    Shape strides = last;
    for (Index& stride : strides) stride = operand.strides[stride];
    operand.strides = merged.empty() ? Shape{1} : strides;
  }
  return merged.empty() ? Shape{1} : merged;
}

/// The order of the first operand that has the most dimensions in memory: the one to walk `shape` in.
inline Shape leading_order(const Shape& shape, std::span<const Strided> operands) {
  if (shape.rank() < 2) return row_major(shape.rank());
  const Strided* lead = operands.data();
  int most = -1;
  for (const Strided& operand : operands) {
    int count = 0;
    for (int d = 0; d < shape.rank(); ++d) count += shape[d] > 1 && operand.strides[d] != 0 ? 1 : 0;
    if (count > most) {
      most = count;
      lead = &operand;
    }
  }
  return order_of(shape, lead->strides);
}

}  // namespace samegrad::detail
