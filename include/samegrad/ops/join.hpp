// Joining tensors: `cat` and `stack`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <utility>
#include <vector>

#include "samegrad/core/tensor_types.hpp"
#include "samegrad/tensor/tensor.hpp"

namespace samegrad {
namespace detail {

/// The part of a joined array that one input fills: `length` indices along `dim`, or, if `stacks`, one that it lacks.
SG_DETAIL_COMPILED Array joined_part(const Array& a, int dim, Index start, Index length, bool stacks) {
  Array part = sliced(a, dim, start, length);
  if (!stacks) return part;
  if (part.is_whole()) {
    part.shape.erase(dim);
    part.strides.erase(dim);
    return part;
  }
  Shape shape = part.shape;
  shape.erase(dim);
  return reshaped("stack", part, shape);
}

struct Join : Op {
  static constexpr Node::Reach reach = Node::Reach::moved;
  int dim;
  bool stacks;
  std::vector<Index> lengths;

  void describe(Attributes& out) const { out.add("dim", {dim}); }
  void backward(Backward& pass) const {
    Index start = 0;
    for (std::size_t i = 0; i < lengths.size(); start += lengths[i++]) {
      if (pass.needs(i)) pass.send(i, joined_part(pass.grad(), dim, start, lengths[i], stacks));
    }
  }
  void vjp(Vjp& pass) const {
    Index start = 0;
    for (std::size_t i = 0; i < lengths.size(); start += lengths[i++]) {
      if (!pass.needs(i)) continue;
      pass.send(i,
                stacks ? views::select(pass.grad(), dim, start) : views::narrow(pass.grad(), dim, start, lengths[i]));
    }
  }
};

SG_DETAIL_COMPILED AnyTensor join_tensors(const std::vector<Borrowed<AnyTensor>>& inputs, Index dim, bool stacks) {
  const char* op = stacks ? "stack" : "cat";
  if (inputs.empty()) fail(op, "there must be at least one tensor");
  const Array& first = array_of(*inputs[0].pointer);
  const int d = wrap_dim(op, dim, first.rank() + (stacks ? 1 : 0), first.shape);
  Shape shape = first.shape;
  if (stacks) shape.insert(d, 0);
  shape[d] = 0;
  Shape order = stacks ? row_major(shape.rank()) : first.order();
  int axis = unsplit;
  std::vector<Index> lengths;
  lengths.reserve(inputs.size());
  for (const auto [input] : inputs) {
    const Array& a = array_of(*input);
    if (a.rank() != first.rank() || (stacks ? a.shape : with_extent(a.shape, d, first.shape[d])) != first.shape) {
      fail(op, "shapes must be equal", stacks ? "" : text(" except along dimension ", dim), ", but tensor 0 has ",
           first.shape, " and tensor ", lengths.size(), " has ", a.shape);
    }
    lengths.push_back(stacks ? 1 : a.shape[d]);
    shape[d] += lengths.back();
    check_shape(op, shape);
    if (!stacks && !a.is_dense(order) && a.order() != order) order = row_major(shape.rank());
    if (axis == unsplit && (stacks || a.axis != d)) axis = a.axis;
  }

  std::vector<RowInput> reads;
  reads.reserve(inputs.size());
  for (const auto [input] : inputs) reads.push_back(rows(array_of(*input), axis));
  const RowOutput output = new_rows(first.kind, shape, stacks && axis >= d ? axis + 1 : axis).in_order(order);
  const Array result = over_rows(op, reads, output, [&](const Shard& shard) {
    Index start = 0;
    for (std::size_t i = 0; i < lengths.size(); start += lengths[i++]) {
      copy_into(joined_part(shard.out(), d, start, lengths[i], stacks), shard.in(i));
    }
  });
  if (d == 0) set_history(result, {});
  return record(Join{{op}, d, stacks, std::move(lengths)}, result, inputs);
}

/// An element of a braced list, which may mix tensors, parameters and expressions of one type.
template <class T, class D>
struct Joined : AnyTensor {
  template <TensorLike X>
  requires std::is_void_v<T> ||(std::same_as<ElementOf<X>, T>&& std::same_as<DeviceOf<X>, D>)
      Joined(const X& x)  // NOLINT(google-explicit-constructor)
      : AnyTensor(evaluated(x)) {}
};

template <class Range>
using ItemOf = std::remove_cvref_t<decltype(*std::begin(std::declval<const Range&>()))>;

/// A container that holds its tensors.
template <class Range>
concept TensorRange =
    TensorLike<ItemOf<Range>> && std::is_reference_v<decltype(*std::begin(std::declval<const Range&>()))>;

template <class Range>
AnyTensor join_range(const Range& tensors, Index dim, bool stacks) {
  std::vector<Borrowed<AnyTensor>> inputs;
  inputs.reserve(std::size(tensors));
  for (const auto& tensor : tensors) {
    if constexpr (AnyExpr<decltype(tensor)>) {
      inputs.emplace_back(evaluated(tensor));
    } else {
      inputs.emplace_back(tensor);
    }
  }
  return join_tensors(inputs, dim, stacks);
}

}  // namespace detail

/// Joins a container of tensors, or `{a, b}`, along `dim`. Their other extents must be equal.
template <detail::TensorRange Range>
detail::TensorOf<detail::ItemOf<Range>> cat(const Range& tensors, std::int64_t dim = 0) {
  return detail::TensorOf<detail::ItemOf<Range>>(detail::join_range(tensors, dim, false));
}

/// Joins tensors of one shape along a new dimension `dim`.
template <detail::TensorRange Range>
detail::TensorOf<detail::ItemOf<Range>> stack(const Range& tensors, std::int64_t dim = 0) {
  return detail::TensorOf<detail::ItemOf<Range>>(detail::join_range(tensors, dim, true));
}

// Nothing can be deduced from a list such as {x, relu(y)}, so each type has an overload. `U` keeps a program
// from compiling the types that it does not use.
#define SG_DETAIL_JOINS(T, D)                                                                     \
  template <class U = T>                                                                          \
  Tensor<U, D> cat(std::initializer_list<detail::Joined<T, D>> tensors, std::int64_t dim = 0) {   \
    return Tensor<U, D>(detail::join_tensors({tensors.begin(), tensors.end()}, dim, false));      \
  }                                                                                               \
  template <class U = T>                                                                          \
  Tensor<U, D> stack(std::initializer_list<detail::Joined<T, D>> tensors, std::int64_t dim = 0) { \
    return Tensor<U, D>(detail::join_tensors({tensors.begin(), tensors.end()}, dim, true));       \
  }
SG_DETAIL_EACH_TENSOR_TYPE(SG_DETAIL_JOINS)
#undef SG_DETAIL_JOINS

// The compiler shows these lines, so their comments are the messages.
// clang-format off
template <std::size_t n>
void cat(const detail::Joined<void, void> (&)[n], std::int64_t = 0) = delete;  // samegrad: the tensors must have one dtype and kind of device
template <std::size_t n>
void stack(const detail::Joined<void, void> (&)[n], std::int64_t = 0) = delete;  // samegrad: the tensors must have one dtype and kind of device
// clang-format on

}  // namespace samegrad
