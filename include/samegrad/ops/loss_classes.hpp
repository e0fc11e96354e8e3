// Losses over classes: cross-entropy and the negative log-likelihood.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "samegrad/backend/portable/cross_entropy.hpp"
#include "samegrad/core/bounds.hpp"
#include "samegrad/ops/loss_elementwise.hpp"
#include "samegrad/ops/reduce_sum.hpp"
#include "samegrad/ops/softmax.hpp"

namespace samegrad {

// clang-format off
SG_DETAIL_SCALAR_FUNCTION(soft_label_loss, floats, b == 0 ? K(0) : -b * a, scaled(B, -g * b), scaled(A, -g * a), none)
// clang-format on

/// `T` is the dtype of the loss.
template <class T, class D = Cpu>
struct CrossEntropyOptions {
  /// One for each class. With labels, the mean divides by the sum of the labels' weights.
  Tensor<T, D> weight = {};
  /// A label that counts in neither the sum nor the denominator.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// The part of each target, from 0 to 1, that is spread evenly over the classes.
  double label_smoothing = 0;
};

/// The fields are those of `CrossEntropyOptions`.
template <class T, class D = Cpu>
struct NllOptions {
  Tensor<T, D> weight = {};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

namespace detail {

struct ClassLoss {
  const char* op;
  Index ignore_index;
  Reduction reduction;
  double smoothing;
  bool normalised;

  static int class_dim(const Shape& scores) { return scores.rank() == 1 ? 0 : 1; }

  /// Checks the arguments other than the target, and returns the weights.
  SG_DETAIL_COMPILED const Array& checked_weights(const Shape& scores, const AnyTensor& weight) const {
    if (scores.empty()) fail(op, "the input must be [C], [N, C] or [N, C, ...], got ", scores);
    if (!(smoothing >= 0 && smoothing <= 1)) fail(op, "label_smoothing must be from 0 to 1, got ", smoothing);
    const Array& weights = constant_weight(op, "weight", weight);
    check_optional(op, "weight", weights, {scores[class_dim(scores)]});
    return weights;
  }
};

/// A shard's scores, labels and weights, which are its first three inputs, as the kernels read them.
template <class T>
struct DenseLabelledRows {
  DenseLabelledRows(const ClassLoss& loss, const Shard& shard, const Shape& order)
      : scores(dense(shard.in(0), order)),
        labels(dense(shard.in(1))),
        weights(dense(shard.in(2))),
        in{scores.shape[ClassLoss::class_dim(scores.shape)],
           loss.ignore_index,
           static_cast<Wide<T>>(loss.smoothing),
           loss.normalised,
           scores.data<T>(),
           labels.data<std::int64_t>(),
           weights.data<Wide<T>>()} {}

  Array scores;
  Array labels;
  Array weights;
  LabelledRows<T> in;
};

/// `targets` holds minus the weight that each row gives to each class.
SG_DETAIL_COMPILED_COLD void label_loss_vjp(Vjp& pass, const ClassLoss& loss, double divisor, const Lazy& targets) {
  const Shape& shape = pass.form(0).shape;
  const int d = ClassLoss::class_dim(shape);
  const Shape kept = with_extent(shape, d, 1);
  Lazy slopes = targets;
  if (!loss.normalised) {
    const AnyTensor largest = views::unsqueeze(views::select(AnyTensor(pass.saved(3)), -1, 0), d);
    const Lazy powers = pass.evaluate(exp(Lazy(pass.input(0, 0)) - largest));
    slopes = targets - guarded(Lazy(pass.sum_to(targets, kept)), powers / pass.sum_to(powers, kept));
  }
  const Lazy count = pass.saved(4).defined() ? Lazy(views::select(AnyTensor(pass.saved(4)), 0, 1)) : Lazy(divisor);
  const Lazy g = loss.reduction == Reduction::none ? views::unsqueeze(pass.grad(), d) : pass.grad();
  pass.send(0, guarded(g / count, slopes));
}

/// Saves the scores, the labels, the classes' weights, each row's moments, and for a mean the totals.
template <class T, class D>
struct LabelLoss : Op {
  using W = Wide<T>;

  ClassLoss loss;
  int axis;
  int label_axis;
  W divisor;

  void describe(Attributes& out) const {
    out.add("ignore_index, reduction", {loss.ignore_index, static_cast<int>(loss.reduction)});
    out.add_number("label_smoothing", loss.smoothing);
  }
  void backward(Backward& pass) const { pass.send(0, gradient(pass, loss, pass.grad(), pass.saved(4), divisor)); }

  void vjp(Vjp& pass) const {
    const Array one = filled<D>(new_array(kind_of<W, D>, pass.saved(0).device, {}), W{1});
    const ClassLoss linear_part{name, loss.ignore_index, Reduction::sum, loss.smoothing, true};
    label_loss_vjp(pass, loss, divisor, AnyTensor(gradient(pass, linear_part, one, no_array(), 1)));
  }

  SG_DETAIL_OUTLINE Array gradient(const Walk& pass, const ClassLoss& of, const Array& g, const Array& totals,
                                   W count) const {
    const Array& scores = pass.saved(0);
    const Shape order = with_fastest(row_major(scores.rank()), ClassLoss::class_dim(scores.shape));
    const bool reduces = of.reduction != Reduction::none;
    const auto run = [&](const Shard& s) {
      const DenseLabelledRows<T> part(of, s, order);
      const Array grad = dense(s.in(5));
      const CrossEntropyBackward<T> kernel{
          part.in, s.in(3).data<W>(), grad.data<W>(), reduces ? 0 : 1, s.in(4).data<W>(), count, s.out().data<T>()};
      for_each_row(Exec<D>{s.device}, part.labels.numel(), kernel, 8 * part.in.classes);
    };
    return over_rows(name,
                     {rows(scores, axis), rows(pass.saved(1), label_axis), whole(pass.saved(2)),
                      rows(pass.saved(3), label_axis), whole(totals), rows(g, reduces ? unsplit : label_axis)},
                     new_rows(scores.kind, scores.shape, axis).in_order(order), run);
  }
};

template <class T, class D>
SG_DETAIL_OUTLINE AnyTensor record_label_loss(const ClassLoss& loss, const AnyTensor& input, const Array& labels,
                                              const AnyTensor& weight) {
  using W = Wide<T>;
  const Array& x = array_of(input);
  const Array& weights = loss.checked_weights(x.shape, weight);
  const int d = ClassLoss::class_dim(x.shape);
  Shape shape = x.shape;
  shape.erase(d);
  if (labels.shape != shape) {
    fail(loss.op, "an input of shape ", x.shape, " needs labels of shape ", shape, ", got ", labels.shape);
  }
  note_arguments(loss.op, x.is_split() ? x : labels, loss.ignore_index, static_cast<int>(loss.reduction),
                 loss.smoothing);
  const int label_axis = axis_apart_from(x, d) >= 0 ? x.axis - (x.axis > d ? 1 : 0) : labels.axis;
  const int axis = label_axis + (label_axis >= d ? 1 : 0);
  const Shape order = with_fastest(row_major(x.rank()), d);
  const bool reduces = loss.reduction != Reduction::none;
  const bool by_weight = loss.reduction == Reduction::mean;
  const auto divisor = static_cast<W>(loss_divisor(loss.reduction, x.shape, labels.numel()));
  const BoundsRule rule{loss.op, "the label", 0, x.shape[d], true, loss.ignore_index};

  const Kind* kind = kind_of<W, D>;
  Shape pairs = shape;
  pairs.push_back(2);
  const RowOutput outputs[] = {reduces ? new_sum(kind, {2}) : new_rows(kind, shape, label_axis),
                               new_rows(kind, pairs, label_axis)};
  const auto forward = [&](const Shard& s) {
    const DenseLabelledRows<T> part(loss, s, order);
    const Exec<D> on{s.device};
    const Index count = part.labels.numel();
    check_bounds(on, Bounds{rule, part.in.labels, count});
    const Array scratch = new_array(kind, s.device, {2 * count});
    W* const shares = scratch.data<W>();
    W* const losses = reduces ? shares + count : s.out(0).data<W>();
    for_each_row(on, count, CrossEntropyForward<T>{part.in, losses, shares, s.out(1).data<W>()}, 8 * part.in.classes);
    if (reduces) for_each_row(on, 2, AddLosses<W>{count, losses, shares, s.out(0).data<W>()}, count);
  };
  const auto results = over_rows(loss.op, {rows(x, axis), rows(labels, label_axis), whole(weights)}, outputs, forward);
  const Array& totals = only_if(reduces, results[0]);
  const Array result =
      !reduces ? results[0] : over_rows(loss.op, {whole(totals)}, new_sum(kind, {}), [&](const Shard& s) {
        for_each(Exec<D>{s.device}, 1, FinishLoss<W>{by_weight, divisor, s.in(0).data<W>(), s.out().data<W>()});
      });

  const Array& moments = results[1];
  return record(LabelLoss<T, D>{{loss.op}, loss, axis, label_axis, divisor}, result, {input},
                {x, labels, weights, moments, only_if(by_weight, totals)});
}

template <class W, class D>
SG_DETAIL_OUTLINE Tensor<W, D> soft_label_loss(const ClassLoss& loss, const Tensor<W, D>& input, Tensor<W, D> target,
                                               const AnyTensor& weight) {
  const Shape shape = input.shape();
  Array weights = loss.checked_weights(shape, weight);
  check_same_shape(loss.op, shape, target.shape());
  if (loss.ignore_index >= 0) fail(loss.op, "ignore_index ", loss.ignore_index, " needs labels, and not probabilities");
  const int d = ClassLoss::class_dim(shape);
  const Index classes = std::max<Index>(shape[d], 1);
  if (loss.smoothing > 0) target = target * (1 - loss.smoothing) + loss.smoothing / static_cast<double>(classes);
  if (weights.defined()) weights = reshaped(loss.op, weights, with_extent(repeated(shape.rank() - d, 1), 0, shape[d]));

  LossTerms terms = loss_terms(loss.op, shape, loss.reduction, 0, weights);
  terms.divisor = loss_divisor(loss.reduction, shape, shape.numel() / classes);
  const Tensor<W, D> logs(record_softmax<W, D>(loss.op, input, d, Softmax::logarithm));
  const Tensor<W, D> result = elementwise_loss<fn::soft_label_loss_fn, true>(terms, logs, target);
  return terms.reduces ? result : sum(result, d);
}

template <class X, class Y>
WideTensorOf<X> label_loss(const ClassLoss& loss, const X& input, const Y& labels, const AnyTensor& weight) {
  constexpr bool integers = std::integral<ElementOf<Y>> && !std::same_as<ElementOf<Y>, bool>;
  static_assert(integers, "samegrad: labels are integers; convert them, as in sg::cast<std::int64_t>(y)");
  if constexpr (integers && require_floating<X>() && require_same_device<X, Y>()) {
    using D = DeviceOf<X>;
    return WideTensorOf<X>(record_label_loss<ElementOf<X>, D>(
        loss, evaluated(input), converted<std::int64_t, ElementOf<Y>, D>(array_of(evaluated(labels))), weight));
  } else {
    return {};
  }
}

}  // namespace detail

/// The cross-entropy of the softmax of `input`, which is [C], [N, C] or [N, C, ...]. An integer `target` holds labels
/// and lacks the dimension C; a label out of range throws. A floating one holds probabilities and has the input's
/// shape. A 16-bit input gives a float loss. If every label is ignored the mean is NaN and its gradient zero.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> cross_entropy(const X& input, const Y& target,
                                      const CrossEntropyOptions<detail::WideOf<X>, detail::DeviceOf<X>>& options = {}) {
  const detail::ClassLoss loss{"cross_entropy", options.ignore_index, options.reduction, options.label_smoothing,
                               false};
  if constexpr (!Floating<detail::ElementOf<Y>>) {
    return detail::label_loss(loss, input, target, options.weight);
  } else if constexpr (detail::require_target<X, Y>()) {
    using W = detail::WideOf<X>;
    return detail::soft_label_loss(loss, cast<W>(input), cast<W>(target), options.weight);
  } else {
    return {};
  }
}

/// The same with labels, for an `input` that holds log-probabilities.
template <TensorLike X, TensorLike Y>
detail::WideTensorOf<X> nll_loss(const X& input, const Y& target,
                                 const NllOptions<detail::WideOf<X>, detail::DeviceOf<X>>& options = {}) {
  return detail::label_loss({"nll_loss", options.ignore_index, options.reduction, 0, true}, input, target,
                            options.weight);
}

}  // namespace samegrad
