// Runs a loss that compares two tensors element by element: one kernel forward, one backward and one node.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "samegrad/core/reducers.hpp"
#include "samegrad/expr/apply.hpp"
#include "samegrad/expr/formulas.hpp"
#include "samegrad/ops/arguments.hpp"

namespace samegrad {

/// What a loss makes of its terms. For split tensors the denominators are those of the whole batch.
enum class Reduction : std::uint8_t {
  none,       ///< keeps them apart
  mean,       ///< is NaN if there are none
  sum,        ///< adds them
  batchmean,  ///< divides their sum by the input's first extent
};

namespace detail {

/// What the sum of a loss's terms is divided by, for an input of this shape.
inline double loss_divisor(Reduction reduction, const Shape& input, Index terms) {
  if (reduction == Reduction::mean) return static_cast<double>(terms);
  return reduction == Reduction::batchmean && !input.empty() ? static_cast<double>(input[0]) : 1;
}

/// Stops the compiler unless `Y` can be the target of `X`: it has the same dtype, or is float beside a 16-bit input.
template <class X, class Y>
constexpr bool require_target() {
  if constexpr (!require_floating<X>()) {
    return false;
  } else if constexpr (std::same_as<ElementOf<Y>, WideOf<X>>) {
    return require_same_device<X, Y>();
  } else {
    return require_same_type<X, Y>();
  }
}

inline void check_same_shape(const char* op, const Shape& input, const Shape& target) {
  if (input != target) fail(op, "the input and the target must have the same shape, got ", input, " and ", target);
}

/// The array of an optional weight, which gets no gradient and so must not ask for one.
inline const Array& constant_weight(const char* op, const char* name, const AnyTensor& weight) {
  if (tracks(weight)) fail(op, "the ", name, " requires a gradient, and a loss gives it none; detach it");
  return array_or_none(weight);
}

/// A formula `F` has the input as `a`, the target as `b`, and as `c` this number or else the tensor `parameters`.
struct LossTerms {
  const char* op;
  bool reduces;
  double divisor;
  double parameter;
  const Array& weights;     ///< of the terms; may be undefined
  const Array& parameters;  ///< likewise
};

inline LossTerms loss_terms(const char* op, const Shape& shape, Reduction reduction, double parameter = 0,
                            const Array& weights = no_array(), const Array& parameters = no_array()) {
  return {op,        reduction != Reduction::none, loss_divisor(reduction, shape, shape.numel()), parameter, weights,
          parameters};
}

/// Reads the optional operands, which only a `weighted` kernel has.
template <class W, bool weighted>
struct LossSettings {
  W parameter;
  bool has_weights;
  bool has_parameters;

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V weigh(const V& value, [[maybe_unused]] const V* optional) const {
    if constexpr (weighted) return has_weights ? value * optional[0] : value;
    return value;
  }
  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V third([[maybe_unused]] const V* optional) const {
    V value = splat<V>(parameter);
    if constexpr (weighted) value = has_parameters ? optional[1] : value;
    return value;
  }
};

template <class F, class T, class U, bool weighted>
struct LossForward {
  using Compute = Wide<T>;
  using Inputs = std::conditional_t<weighted, Types<T, U, Compute, Compute>, Types<T, U>>;
  using Outputs = Types<Compute>;
  static constexpr bool simd = true;

  LossSettings<Compute, weighted> settings;

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(const V* in, V* out) const {
    out[0] = settings.weigh(F::value(in[0], in[1], settings.third(in + 2)), in + 2);
  }
};

template <class F, class T, class U, bool weighted>
struct LossBackward {
  using Compute = Wide<T>;
  using Inputs = std::conditional_t<weighted, Types<Compute, T, U, Compute, Compute>, Types<Compute, T, U>>;
  using Outputs = Types<T, U>;
  static constexpr bool simd = true;

  LossSettings<Compute, weighted> settings;
  Compute scale;

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(const V* in, V* out) const {
    const V g = settings.weigh(in[0] * scale, in + 3);
    const V c = settings.third(in + 3);
    out[0] = chain<F, 0>(g, V{}, in[1], in[2], c);
    out[1] = chain<F, 1>(g, V{}, in[1], in[2], c);
  }
};

SG_DETAIL_COMPILED_COLD void loss_vjp(Vjp& pass, Function function, double scale, double parameter, bool weighted) {
  const auto optional = [&](std::size_t i, double otherwise) {
    return weighted && pass.saved(i).defined() ? Lazy(AnyTensor(pass.saved(i))) : Lazy(otherwise);
  };
  const Lazy g = Lazy(pass.grad()) * scale * optional(2, 1);
  for (const std::size_t k : {0U, 1U}) {
    if (!pass.needs(k)) continue;
    pass.send(k, pass.gradient_of(function, static_cast<int>(k), g, pass.input(0, 0), pass.input(1, 1),
                                  optional(3, parameter)));
  }
}

/// Saves the input and the target, and if it is `weighted` the two optional tensors of `LossTerms`.
template <class F, bool weighted, class T, class U, class D>
struct ElementwiseLoss : Op {
  int axis;
  LossBackward<F, T, U, weighted> functor;

  void describe(Attributes& out) const {
    out.add_number("scale", functor.scale);
    out.add_number("parameter", functor.settings.parameter);
  }
  void vjp(Vjp& pass) const { loss_vjp(pass, F::id, functor.scale, functor.settings.parameter, weighted); }

  void backward(Backward& pass) const {
    constexpr std::size_t count = weighted ? 4 : 2;
    const Array* reads[1 + count] = {&pass.grad()};
    for (std::size_t i = 0; i < count; ++i) reads[1 + i] = &pass.saved(i);
    std::array<RowOutput, 2> outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Array& a = pass.saved(i);
      if (pass.needs(i)) outputs[i] = {a.kind, a.shape, a.order(), RowOutput::Rule::by_rows, axis};
    }
    std::array<Array, 2> gradients;
    const List<const Array*> operands_read(reads, 1 + count);
    over_elements(name, pass.saved(0).shape, axis, operands_read, {outputs.data(), outputs.size()}, gradients,
                  [&](int device, const Shape& part, std::span<Strided> operands) {
                    map(Exec<D>{device}, functor, part, operands);
                  });
    for (std::size_t i = 0; i < gradients.size(); ++i) pass.send(i, std::move(gradients[i]));
  }
};

/// The formula's derivatives must not use its value. The weights' shapes have been checked.
template <class F, bool weighted, class T, class U, class D>
SG_DETAIL_OUTLINE AnyTensor record_loss(const LossTerms& terms, const AnyTensor& input, const AnyTensor& target) {
  using W = Wide<T>;
  static constexpr std::size_t count = weighted ? 4 : 2;
  const char* op = terms.op;
  const Array& x = array_of(input);
  const Array& y = array_of(target);
  check_same_shape(op, x.shape, y.shape);
  note_arguments(op, x.is_split() ? x : y, terms.divisor, terms.parameter);
  const Array* const inputs[] = {&x, &y, &terms.weights, &terms.parameters};
  const List<const Array*> used(inputs, count);
  const int axis = broadcast_axis(x.shape, used);
  const Kind* kind = kind_of<W, D>;
  const RowOutput output = terms.reduces ? new_sum(kind, {}) : new_rows(kind, x.shape, axis).in_order(x.order());
  const LossSettings<W, weighted> settings{static_cast<W>(terms.parameter), terms.weights.defined(),
                                           terms.parameters.defined()};
  Array loss;
  over_elements(op, x.shape, axis, used, {&output, 1}, {&loss, 1},
                [&](int device, const Shape& part, std::span<Strided> operands) {
                  const LossForward<F, T, U, weighted> forward{settings};
                  if (!terms.reduces) return map(Exec<D>{device}, forward, part, operands);
                  const SumReducer<W, W> reducer{terms.divisor};
                  reduce(Exec<D>{device}, reducer, forward, part, (1U << part.rank()) - 1, operands);
                });

  const LossBackward<F, T, U, weighted> functor{settings, static_cast<W>(1 / terms.divisor)};
  const Borrowed<Array> saved[] = {x, y, terms.weights, terms.parameters};
  const List<Borrowed<Array>> kept(saved, count);
  return record(ElementwiseLoss<F, weighted, T, U, D>{{op}, axis, functor}, loss, {input, target}, kept);
}

template <class F, bool weighted = false, class X, class Y>
WideTensorOf<X> elementwise_loss(const LossTerms& terms, const X& input, const Y& target) {
  if constexpr (require_target<X, Y>()) {
    return WideTensorOf<X>(
        record_loss<F, weighted, ElementOf<X>, ElementOf<Y>, DeviceOf<X>>(terms, evaluated(input), evaluated(target)));
  } else {
    return {};
  }
}

}  // namespace detail
}  // namespace samegrad
