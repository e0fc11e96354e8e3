// Copies that reverse, rotate or repeat the elements along a dimension, or trade channels for pixels.
#pragma once

#include <cstdint>

#include "samegrad/backend/portable/remap.hpp"
#include "samegrad/ops/take.hpp"

namespace samegrad {
namespace detail::indexing {

/// Runs `Kernel` along `dim`, which it makes `length` long.
template <template <class> class Kernel, class T, class D>
SG_DETAIL_OUTLINE Array remapped(const char* op, const Array& source, int dim, const Remap& remap, Index length) {
  const Shape order = result_order(source);
  const Array a = dense(source, order);
  const int axis = axis_apart_from(a, dim);
  note_arguments(op, a, dim, static_cast<int>(remap.rule), remap.amount);
  const RowOutput output = new_rows(a.kind, with_extent(a.shape, dim, length), axis).in_order(order);
  return over_rows(op, {rows(a, axis)}, output, [&](const Shard& shard) {
    const Lines lines = lines_of(shard.in(0).shape, order, dim);
    const Lookup at{lines.outer, remap.extent, remap.length, lines.inner, true};
    run_lookup(Exec<D>{shard.device}, Kernel<T>{at, remap, shard.in(0).data<T>(), shard.out().data<T>()});
  });
}

template <class T, class D>
struct Remapping : Op {
  int dim;
  Remap remap;

  void describe(Attributes& out) const {
    out.add("dim, rule, amount", {dim, static_cast<int>(remap.rule), remap.amount});
  }
  Array apply(const Array& x, const Form& /*result*/, const Array& /*saved*/) const {
    return remapped<RemapColumns, T, D>(name, x, dim, remap, remap.length);
  }
  Array transpose(const Array& g, const Form& /*input*/, const Array& /*saved*/) const {
    return remapped<UnmapColumns, T, D>(name, g, dim, remap, remap.extent);
  }
};

/// Rearranges one dimension after another. The result never shares memory with the input.
template <class T, class D>
struct Remapper {
  const char* op;
  Tensor<T, D> x;
  bool copied = false;

  SG_DETAIL_OUTLINE void apply(int dim, Index length, Remap::Rule rule, Index amount = 0) {
    check_shape(op, with_extent(x.shape(), dim, length));
    const Remapping<T, D> along{{op}, dim, {rule, x.size(dim), length, amount}};
    x = Tensor<T, D>(record<T>(along, along.apply(array_of(x), {}, {}), {x}));
    copied = true;
  }

  void repeat(int dim, Index times, Remap::Rule rule) {
    if (times < 0) fail(op, "the number of repeats cannot be negative, got ", times);
    check_shape(op, {x.size(dim), times});
    if (times != 1) apply(dim, x.size(dim) * times, rule, rule == Remap::stretched ? times : 0);
  }

  Tensor<T, D> result() const { return copied ? x : x.clone(); }
};

/// Checks that `shape` is [..., C, H, W], and returns it without those three.
inline Shape before_image(const char* op, Shape shape, Index factor) {
  if (shape.rank() < 3 || factor < 1 || factor > INT32_MAX) {
    fail(op, "the input must be [..., C, H, W] and the factor positive, got ", shape, " and ", factor);
  }
  for (int i = 0; i < 3; ++i) shape.erase(shape.rank() - 1);
  return shape;
}

/// Sees the images of `x` as `parts`, puts those in `order`, and merges them into `image`.
template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> regrouped(const char* op, const Tensor<T, D>& x, Shape batch, const Shape& parts,
                                         const Shape& order, const Shape& image) {
  Shape fine = batch;
  Shape dims = row_major(batch.rank());
  for (const Index extent : parts) fine.push_back(extent);
  for (const Index part : order) dims.push_back(batch.rank() + part);
  for (const Index extent : image) batch.push_back(extent);
  return Tensor<T, D>(clone_in_order(op, x.reshape(fine).permute(dims), row_major(fine.rank()))).reshape(batch);
}

}  // namespace detail::indexing

/// Reverses the order along each of `dims`.
template <TensorLike X>
detail::TensorOf<X> flip(const X& x, const Shape& dims) {
  detail::indexing::Remapper<detail::ElementOf<X>, detail::DeviceOf<X>> out{"flip", x};
  unsigned seen = 0;
  for (const std::int64_t dim : dims) {
    const int d = detail::wrap_any_dim("flip", dim, x.shape());
    if ((seen >> d & 1U) != 0) detail::fail("flip", dims, " names a dimension of ", x.shape(), " twice");
    seen |= 1U << d;
    if (x.dim() > 0) out.apply(d, x.size(d), detail::Remap::reversed);
  }
  return out.result();
}

/// Moves the elements `shifts[i]` places along `dims[i]`. Those that leave at one end come back at the other.
template <TensorLike X>
detail::TensorOf<X> roll(const X& x, const Shape& shifts, const Shape& dims) {
  if (shifts.size() != dims.size()) detail::fail("roll", "give a shift for each dimension: ", shifts, " and ", dims);
  detail::indexing::Remapper<detail::ElementOf<X>, detail::DeviceOf<X>> out{"roll", x};
  for (int i = 0; i < dims.rank(); ++i) {
    const int d = detail::wrap_dim("roll", dims[i], x.shape());
    if (x.size(d) > 0) out.apply(d, x.size(d), detail::Remap::wrapped, shifts[i] % x.size(d));
  }
  return out.result();
}

/// Rolls the elements in row-major order.
template <TensorLike X>
detail::TensorOf<X> roll(const X& x, std::int64_t shift) {
  return roll(x.flatten(), {shift}, {0}).reshape(x.shape());
}

/// Tiles `x`, `repeats[d]` times along each dimension. Extra entries add dimensions at the front.
template <TensorLike X>
detail::TensorOf<X> repeat(const X& x, const Shape& repeats) {
  if (repeats.rank() < x.dim()) detail::fail("repeat", repeats, " needs an entry for each dimension of ", x.shape());
  detail::indexing::Remapper<detail::ElementOf<X>, detail::DeviceOf<X>> out{"repeat", x};
  while (out.x.dim() < repeats.rank()) out.x = out.x.unsqueeze(0);
  for (int d = repeats.rank() - 1; d >= 0; --d) out.repeat(d, repeats[d], detail::Remap::wrapped);
  return out.result();
}

/// Each slice along `dim`, `repeats` times in a row.
template <TensorLike X>
detail::TensorOf<X> repeat_interleave(const X& x, std::int64_t repeats, std::int64_t dim) {
  detail::indexing::Remapper<detail::ElementOf<X>, detail::DeviceOf<X>> out{"repeat_interleave", x};
  out.repeat(detail::wrap_dim(out.op, dim, x.shape()), repeats, detail::Remap::stretched);
  return out.result();
}

/// The same for the elements in row-major order, in one dimension.
template <TensorLike X>
detail::TensorOf<X> repeat_interleave(const X& x, std::int64_t repeats) {
  return repeat_interleave(x.flatten(), repeats, 0);
}

/// Maps [..., C r r, H, W] to [..., C, H r, W r], where r is `factor`.
template <TensorLike X>
detail::TensorOf<X> pixel_shuffle(const X& x, std::int64_t factor) {
  const Shape batch = detail::indexing::before_image("pixel_shuffle", x.shape(), factor);
  if (x.size(-3) % (factor * factor) != 0) {
    detail::fail("pixel_shuffle", "the channels of ", x.shape(), " must be a multiple of ", factor * factor);
  }
  const std::int64_t channels = x.size(-3) / (factor * factor);
  return detail::indexing::regrouped("pixel_shuffle", detail::evaluated(x), batch,
                                     {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2},
                                     {channels, x.size(-2) * factor, x.size(-1) * factor});
}

/// Its inverse.
template <TensorLike X>
detail::TensorOf<X> pixel_unshuffle(const X& x, std::int64_t factor) {
  const Shape batch = detail::indexing::before_image("pixel_unshuffle", x.shape(), factor);
  if (x.size(-2) % factor != 0 || x.size(-1) % factor != 0) {
    detail::fail("pixel_unshuffle", "the height and width of ", x.shape(), " must be multiples of ", factor);
  }
  const std::int64_t height = x.size(-2) / factor;
  const std::int64_t width = x.size(-1) / factor;
  return detail::indexing::regrouped("pixel_unshuffle", detail::evaluated(x), batch,
                                     {x.size(-3), height, factor, width, factor}, {0, 2, 4, 1, 3},
                                     {x.size(-3) * factor * factor, height, width});
}

}  // namespace samegrad
