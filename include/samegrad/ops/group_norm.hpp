// Group normalisation (Wu and He, 2018), in the channels-last layout that convolutions leave.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "samegrad/backend/portable/group_norm.hpp"
#include "samegrad/ops/arguments.hpp"
#include "samegrad/ops/normalization.hpp"

namespace samegrad {
namespace detail {

template <class D, class Pass>
void for_each_chunk(Exec<D> on, Index samples, const Pass& pass) {
  const Chunks& pixels = pass.pixels;
  for_each_row(on, samples * pixels.count(), OverSamples<Pass>{pass}, 2 * pixels.rows_in(0) * pixels.columns);
}

SG_DETAIL_COMPILED_COLD void group_norm_vjp(Vjp& pass, Index groups, double eps) {
  const Shape& shape = pass.node().form.shape;
  const Shape grouped{shape[0], groups, product(shape, 1, shape.rank()) / groups};
  const auto seen_as = [&](const Lazy& x, const Shape& wanted) { return views::reshape(pass.evaluate(x), wanted); };
  const auto mean = [&](const Lazy& values) { return mean_to(pass, values, grouped, with_extent(grouped, 2, 1)); };
  const Normalization rule(pass, seen_as(pass.input(0, 0), grouped), seen_as(weighted_gradient(pass, 3), grouped), mean,
                           eps);
  if (pass.needs(0)) pass.send(0, seen_as(rule.dx, shape));
  send_channel_gradients(pass, seen_as(rule.y, shape));
}

/// Saves the input, the two results of `PrepareGroups`, and the weight.
template <class T, class D>
struct GroupNorm : Op {
  using W = Wide<T>;

  GroupShape shape;
  double eps;

  void describe(Attributes& out) const {
    out.add("num_groups", {shape.groups});
    out.add_number("eps", eps);
  }
  void vjp(Vjp& pass) const { group_norm_vjp(pass, shape.groups, eps); }

  void backward(Backward& pass) const {
    const Array& x = pass.saved(0);
    const Chunks pixels = shape.pixels;
    const Shape order = channels_last(x.rank());
    const Array dy = dense(pass.grad(), order);
    const auto kernel = [&](const Shard& s) {
      const Exec<D> on{s.device};
      const Index samples = s.in(0).shape[0];
      const W* forward = s.in(2).data<W>();
      const Array partial = new_array(scratch_kind<W, D>, s.device, Shape{samples, pixels.count(), 2, pixels.columns});
      const Array backward = new_array(scratch_kind<W, D>, s.device, Shape{samples, 2, pixels.columns});
      for_each_chunk(on, samples,
                     SampleGradientSums<T>{pixels, forward, s.in(0).data<T>(), s.in(1).data<T>(), partial.data<W>()});
      for_each(on, samples * shape.groups,
               PrepareGroupGradients<W>{shape, partial.data<W>(), forward, s.in(3).data<double>(), backward.data<W>(),
                                        s.out(1).data<W>(), s.out(2).data<W>()},
               8 * (pixels.count() + 1) * shape.width());
      if (!s.out(0).defined()) return;
      for_each_chunk(on, samples,
                     GroupNormBackward<T>{pixels, forward, backward.data<W>(), s.in(0).data<T>(), s.in(1).data<T>(),
                                          s.out(0).data<T>()});
    };
    const RowOutput for_each_sample = new_rows(kind_of<W, D>, {x.shape[0], pixels.columns}, 0);
    auto gradients = over_rows(
        "group_norm", {rows(x, 0), rows(dy, 0), rows(pass.saved(1), 0), rows(pass.saved(2), 0)},
        {new_rows(x.kind, x.shape, 0).in_order(order).when(pass.needs(0)), for_each_sample, for_each_sample}, kernel);
    for (std::size_t i = 0; i < gradients.size(); ++i) pass.send(i, std::move(gradients[i]));
  }
};

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> record_group_norm(const Tensor<T, D>& input, Index groups, const AnyTensor& weight,
                                                 const AnyTensor& bias, double eps) {
  using W = Wide<T>;
  const char* op = "group_norm";
  const Shape size = input.shape();
  if (size.rank() < 2 || groups < 1 || size[1] % groups != 0) {
    fail(op, "the input must be [N, C, ...] with C a multiple of the ", groups, " groups, got ", size);
  }
  note_arguments(op, array_of(input), groups, eps);
  const Array w = dense(array_or_none(weight));
  const Array b = dense(array_or_none(bias));
  check_optional(op, "weight", w, size[1]);
  check_optional(op, "bias", b, size[1]);
  check_norm_eps(op, eps);
  const Shape order = channels_last(size.rank());
  const Array x = dense(array_of(input).axis > 0 ? gathered(op, array_of(input)) : array_of(input), order);
  const Chunks pixels{product(size, 2, size.rank()), size[1]};
  const GroupShape shape{pixels, groups};
  const auto kernel = [&](const Shard& s) {
    const Exec<D> on{s.device};
    const Index samples = s.in(0).shape[0];
    const Array partial = new_array(scratch_kind<W, D>, s.device, Shape{samples, pixels.count(), 3, pixels.columns});
    for_each_chunk(on, samples, SampleMoments<T>{pixels, s.in(0).data<T>(), partial.data<W>()});
    for_each(on, samples * groups,
             PrepareGroups<W>{shape, eps, partial.data<W>(), s.in(1).data<W>(), s.in(2).data<W>(), s.out(1).data<W>(),
                              s.out(2).data<double>()},
             8 * (pixels.count() + 1) * shape.width());
    for_each_chunk(on, samples, ScaleSamples<T>{pixels, s.out(1).data<W>(), s.in(0).data<T>(), s.out(0).data<T>()});
  };
  const auto [y, coefficients, statistics] =
      over_rows(op, {rows(x, 0), whole(w), whole(b)},
                {new_rows(x.kind, size, 0).in_order(order), new_rows(scratch_kind<W, D>, {size[0], 3, size[1]}, 0),
                 new_rows(scratch_kind<double, D>, {size[0], groups, 2}, 0)},
                kernel);
  return Tensor<T, D>(
      record(GroupNorm<T, D>{{op}, shape, eps}, y, {input, weight, bias}, {x, coefficients, statistics, w}));
}

}  // namespace detail

/// Normalises each of `num_groups` groups of channels in each sample of `x` [N, C, ...]. The weight and the bias are
/// [C], are float if `x` has 16 bits, and may be `{}`.
template <TensorLike X>
detail::TensorOf<X> group_norm(const X& x, std::int64_t num_groups, const detail::WideTensorOf<X>& weight = {},
                               const detail::WideTensorOf<X>& bias = {}, double eps = 1e-5) {
  if constexpr (detail::require_floating<X>()) {
    return detail::record_group_norm(detail::evaluated(x), num_groups, weight, bias, eps);
  } else {
    return {};
  }
}

}  // namespace samegrad
