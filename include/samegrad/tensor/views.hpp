// Views of tensors: their checks and their gradients. `Tensor` documents them.
#pragma once

#include <algorithm>
#include <utility>

#include "samegrad/tensor/array/array_views.hpp"
#include "samegrad/tensor/tape/record.hpp"

namespace samegrad::detail::views {

struct Reshape : Rearrangement {
  void backward(Backward& pass) const { pass.send(0, reshaped(name, pass.grad(), pass.form(0).shape)); }
  void vjp(Vjp& pass) const {
    pass.send(0, record(*this, reshaped(name, array_of(pass.grad()), pass.form(0).shape), {pass.grad()}));
  }
};

struct Permute : Rearrangement {
  Shape dims;

  Permute inverse() const {
    Permute back = *this;
    for (int d = 0; d < dims.rank(); ++d) back.dims[dims[d]] = d;
    return back;
  }

  void describe(Attributes& out) const { out.add("dims", dims); }
  void backward(Backward& pass) const { pass.send(0, permuted(pass.grad(), inverse().dims)); }
  void vjp(Vjp& pass) const {
    const Permute back = inverse();
    pass.send(0, record(back, permuted(array_of(pass.grad()), back.dims), {pass.grad()}));
  }
};

struct Slice : Op {
  static constexpr Node::Reach reach = Node::Reach::moved;
  int dim;
  Index start;
  Index length;
  Index step;

  Array of(const Array& a) const { return sliced(a, dim, start, length, step); }

  void describe(Attributes& out) const { out.add("dim, start, length, step", {dim, start, length, step}); }
  Array apply(const Array& x, const Form& /*result*/, const Array& /*saved*/) const { return of(x); }
  Array transpose(const Array& g, const Form& input, const Array& /*saved*/) const {
    Array out = zeros_like_form(input, input.order());
    const Array part = of(out);
    copy_into(part, placed_as(name, g, part));
    return out;
  }
  // Many slices of one tensor add to one gradient, with no zeros for each.
  void backward(Backward& pass) const {
    pass.add_to_part(0, [&](const Array& total, const Array& term) {
      const Array part = of(total);
      add_into(part, part, term);
    });
  }
};

/// `shape` has the right number of elements. A `strict` caller has promised a view.
SG_DETAIL_COMPILED AnyTensor with_shape(const char* op, const AnyTensor& x, const Shape& shape, bool strict = false) {
  const Array& a = array_of(x);
  const Array out = reshaped(op, a, shape);
  if (a.is_split() || out.storage != a.storage) {
    if (strict || would_be_row_major(a) || reshaped_strides(a.shape, a.strides, shape)) mark_stand_ins(out, a);
    if (a.is_whole() && a.rank() > 0 && shape.rank() > 0 && shape[0] == a.shape[0]) set_history(out, history_of(a));
  }
  return record(Reshape{{{op}}}, out, {x});
}

SG_DETAIL_COMPILED Shape infer_shape(const char* op, const Shape& from, const Shape& wanted) {
  Shape shape = wanted;
  Index* const unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::any_of(shape.begin(), shape.end(), [](Index extent) { return extent < 0; })) {
    fail(op, "one extent may be -1, and no other negative: ", wanted);
  }
  check_shape(op, shape);
  if (unknown != shape.end()) {
    if (shape.numel() == 0) fail(op, "the -1 in ", wanted, " could be any extent, for a tensor of shape ", from);
    *unknown = from.numel() / shape.numel();
  }
  if (shape.numel() != from.numel()) fail(op, "the ", from.numel(), " elements of ", from, " do not fill ", wanted);
  return shape;
}

inline AnyTensor reshape(const AnyTensor& x, const Shape& shape) {
  return with_shape("reshape", x, infer_shape("reshape", array_of(x).shape, shape));
}

SG_DETAIL_COMPILED AnyTensor view(const AnyTensor& x, const Shape& wanted) {
  const Array& a = array_of(x);
  const Shape shape = infer_shape("view", a.shape, wanted);
  if (a.is_whole() && a.storage->layout == Storage::Layout::row_major && !reshaped_strides(a.shape, a.strides, shape)) {
    fail("view", "the shape ", a.shape, " with strides ", a.strides, " cannot be seen as ", shape, "; use reshape");
  }
  return with_shape("view", x, shape, true);
}

SG_DETAIL_COMPILED AnyTensor flatten(const AnyTensor& x, Index start_dim, Index end_dim) {
  Shape shape = array_of(x).shape;
  const int first = wrap_any_dim("flatten", start_dim, shape);
  const int last = wrap_any_dim("flatten", end_dim, shape);
  if (first > last) fail("flatten", "dimension ", start_dim, " comes after ", end_dim, " in the shape ", shape);
  if (shape.empty()) return with_shape("flatten", x, {1});
  shape[first] = product(shape, first, last + 1);
  for (int d = last; d > first; --d) shape.erase(d);
  return with_shape("flatten", x, shape);
}

SG_DETAIL_COMPILED AnyTensor squeeze(const AnyTensor& x, const Index* dim) {
  Shape shape = array_of(x).shape;
  const int only = dim != nullptr ? wrap_any_dim("squeeze", *dim, shape) : -1;
  for (int d = shape.rank() - 1; d >= 0; --d) {
    if (shape[d] == 1 && (dim == nullptr || d == only)) shape.erase(d);
  }
  return with_shape("squeeze", x, shape);
}

SG_DETAIL_COMPILED AnyTensor unsqueeze(const AnyTensor& x, Index dim) {
  Shape shape = array_of(x).shape;
  shape.insert(wrap_dim("unsqueeze", dim, shape.rank() + 1, shape), 1);
  return with_shape("unsqueeze", x, shape);
}

SG_DETAIL_COMPILED AnyTensor permute(const AnyTensor& x, const Shape& wanted) {
  const Array& a = array_of(x);
  Shape dims = wanted;
  for (Index& dim : dims) dim = wrap_dim("permute", dim, a.shape);
  const Shape all = row_major(a.rank());
  if (!std::is_permutation(dims.begin(), dims.end(), all.begin(), all.end())) {
    fail("permute", wanted, " does not name each dimension of ", a.shape, " once");
  }
  note_arguments("permute", a, dims);
  return record(Permute{{{"permute"}}, dims}, permuted(a, dims), {x});
}

SG_DETAIL_COMPILED AnyTensor transpose(const AnyTensor& x, Index dim0, Index dim1) {
  const Shape& shape = array_of(x).shape;
  Shape dims = row_major(shape.rank());
  std::swap(dims[wrap_any_dim("transpose", dim0, shape)], dims[wrap_any_dim("transpose", dim1, shape)]);
  return permute(x, dims);
}

/// The arguments are in range.
SG_DETAIL_COMPILED AnyTensor window(const char* op, const AnyTensor& x, int dim, Index start, Index length,
                                    Index step) {
  note_arguments(op, array_of(x), dim, start, length, step);
  const Slice slice{{op}, dim, start, length, step};
  return record(slice, slice.of(array_of(x)), {x});
}

SG_DETAIL_COMPILED AnyTensor narrow(const AnyTensor& x, Index dim, Index start, Index length) {
  const Shape& shape = array_of(x).shape;
  const int d = wrap_dim("narrow", dim, shape);
  const Index first = start < 0 ? start + shape[d] : start;
  if (first < 0 || length < 0 || length > shape[d] - first) {
    fail("narrow", length, " elements from index ", start, " are out of range for dimension ", dim, " of ", shape);
  }
  return window("narrow", x, d, first, length, 1);
}

SG_DETAIL_COMPILED AnyTensor slice(const AnyTensor& x, Index dim, Index start, Index end, Index step) {
  const Shape& shape = array_of(x).shape;
  const int d = wrap_dim("slice", dim, shape);
  if (step < 1) fail("slice", "the step must be positive, got ", step);
  const auto place = [&](Index i) { return std::clamp<Index>(i < 0 ? i + shape[d] : i, 0, shape[d]); };
  const Index span = place(end) - place(start);
  return window("slice", x, d, place(start), span > 0 ? (span - 1) / step + 1 : 0, step);
}

SG_DETAIL_COMPILED AnyTensor select(const AnyTensor& x, Index dim, Index index) {
  Shape shape = array_of(x).shape;
  const int d = wrap_dim("select", dim, shape);
  if (index < -shape[d] || index >= shape[d]) {
    fail("select", "index ", index, " is out of range for dimension ", dim, " of ", shape);
  }
  const AnyTensor one = window("select", x, d, index < 0 ? index + shape[d] : index, 1, 1);
  shape.erase(d);
  return with_shape("select", one, shape);
}

SG_DETAIL_COMPILED AnyTensor expand(const AnyTensor& x, const Shape& wanted) {
  const Array& a = array_of(x);
  Shape shape = wanted;
  const int extra = shape.rank() - a.rank();
  for (int d = 0; d < a.rank(); ++d) {
    if (extra >= 0 && shape[extra + d] == -1) shape[extra + d] = a.shape[d];
    if (extra < 0 || (a.shape[d] != 1 && a.shape[d] != shape[extra + d])) {
      fail("expand", "the shape ", a.shape, " does not broadcast to ", wanted);
    }
  }
  check_shape("expand", shape);
  const Array out = expanded("expand", a, shape);
  mark_stand_ins(out, a);
  return record(PassesGradient<>{{"expand"}}, out, {x});
}

/// The lengths of the pieces of `size` along `dim`; the last may be shorter.
SG_DETAIL_COMPILED std::vector<Index> even_lengths(const char* op, const Shape& shape, Index size, Index dim) {
  const Index extent = shape[wrap_dim(op, dim, shape)];
  if (size < (extent > 0 ? 1 : 0)) fail(op, "the size of a piece must be positive, got ", size);
  std::vector<Index> lengths{std::min(size, extent)};
  for (Index done = lengths[0]; done < extent; done += lengths.back()) lengths.push_back(std::min(size, extent - done));
  return lengths;
}

SG_DETAIL_COMPILED void split(const AnyTensor& x, List<Index> lengths, Index dim, FunctionRef<void(AnyTensor)> emit) {
  const Shape& shape = array_of(x).shape;
  const int d = wrap_dim("split", dim, shape);
  Index start = 0;
  for (const Index length : lengths) {
    if (length < 0 || length > shape[d] - start) {
      fail("split", "a piece of ", length, " from index ", start, " does not fit dimension ", dim, " of ", shape);
    }
    emit(window("split", x, d, std::exchange(start, start + length), length, 1));
  }
  if (start != shape[d]) fail("split", "the sizes add up to ", start, ", not to dimension ", dim, " of ", shape);
}

}  // namespace samegrad::detail::views
