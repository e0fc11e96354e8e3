// `sum` and `mean`, which fuse with a temporary expression. Floats add in double, in an order fixed by the shape.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "samegrad/expr/operators.hpp"
#include "samegrad/ops/reduce_plan.hpp"
#include "samegrad/tensor/cast.hpp"

namespace samegrad {
namespace detail {

template <class T>
using SumOf = std::conditional_t<Floating<T>, T, std::int64_t>;

template <class T, class D>
class SumNode final : public Node {
 public:
  SumNode(const char* op, const Form& output, Ref<Node> input, const Shape& kept, double divisor)
      : Node(op, output), kept_(kept), divisor_(divisor) {
    edges.push_back(std::move(input));
  }

  void backward(Backward& pass) override {
    Array g = reshaped(name, pass.grad(), kept_);
    if (divisor_ != 1) g = array_of(evaluated(wrap<T, D>(std::move(g)) / divisor_));
    pass.send(0, expanded(name, g, pass.form(0).shape));
  }

 private:
  Shape kept_;
  double divisor_;
};

struct SumRequest {
  const char* op;
  const Shape& dims;
  bool keepdim;
  bool averages;
};

using SumKernel = void (*)(const void* constants, double divisor, int device, const Shape& shape, unsigned dims,
                           std::span<Strided> operands);

template <class F, class T, class D>
void sum_kernel(const void* constants, double divisor, int device, const Shape& shape, unsigned dims,
                std::span<Strided> operands) {
  reduce(Exec<D>{device}, SumReducer<typename F::Compute, Wide<SumOf<T>>>{divisor}, with_constants<F>(constants), shape,
         dims, operands);
}

/// `source` is the node of the summed values, if they need a gradient.
template <class T, class D>
SG_DETAIL_OUTLINE Tensor<T, D> run_sum(const SumRequest& request, const Shape& shape, List<const Array*> inputs,
                                       const void* constants, SumKernel kernel, Ref<Node> source) {
  const ReducedShape plan(request.op, shape, request.dims, request.keepdim);
  const double divisor = request.averages ? static_cast<double>(plan.count) : 1;
  note_arguments(request.op, *inputs[0], divisor);
  const Array wide = reduce_elements(request.op, kind_of<Wide<T>, D>, shape, plan, inputs, RowOutput::Rule::summed,
                                     [&](int device, const Shape& part, std::span<Strided> operands) {
                                       kernel(constants, divisor, device, part, plan.dims, operands);
                                     });
  Array result = reshaped(request.op, converted<T, Wide<T>, D>(wide), plan.result);
  Ref<Node> node;
  if constexpr (Floating<T>) {
    if (source) node = make_ref<SumNode<T, D>>(request.op, result, std::move(source), plan.kept, divisor);
  }
  return Tensor<T, D>(AnyTensor(std::move(result), std::move(node)));
}

template <class T, class D>
SG_DETAIL_OUTLINE Tensor<SumOf<T>, D> sum_tensor(const SumRequest& request, const Tensor<T, D>& x) {
  const Array& a = array_of(x);
  return run_sum<SumOf<T>, D>(request, a.shape, {&a}, nullptr, &sum_kernel<CopyFunctor<Arithmetic<T>, T>, T, D>,
                              tracks(x) ? variable_of(x).node : Ref<Node>{});
}

/// The node of an expression whose values are consumed without being stored.
SG_DETAIL_OUTLINE inline Ref<Node> unstored_node(const FusedCall& call) {
  if (call.wanted == 0 || !grad_mode()) return {};
  const Shape& shape = call.shape;
  Form form{call.program.kind,
            call.arrays()[0]->device,
            broadcast_axis(shape, call.arrays()),
            shape,
            dense_strides(shape, broadcast_order(shape, call.arrays())),
            {}};
  for (const Array* a : call.arrays()) {
    if (a->is_split() && !form.partition && broadcast_rows(*a, shape, form.axis).axis == a->axis) {
      form.partition = a->partition;
    }
  }
  return make_ref<FusedNode>(call, form, nullptr);
}

template <class X>
Tensor<SumOf<ElementOf<X>>, DeviceOf<X>> sum_any(const SumRequest& request, const std::remove_reference_t<X>& x) {
  if constexpr (Fusable<X>) {
    if (ExprAccess::is_evaluated(x)) return sum_tensor(request, ExprAccess::stored_value(x));
    using F = ForwardFunctor<typename PartsOf<X>::Tree, typename PartsOf<X>::Compute>;
    const FusedCall call = ExprAccess::call<false>(x);
    return run_sum<SumOf<ElementOf<X>>, DeviceOf<X>>(request, call.shape, call.arrays(), call.constants,
                                                     &sum_kernel<F, ElementOf<X>, DeviceOf<X>>, unstored_node(call));
  } else {
    return sum_tensor(request, evaluated(x));
  }
}

}  // namespace detail

/// Over one dimension, several (`{0, 2}`) or, by default, all. Integers and bools give int64.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
auto sum(X&& x, const Shape& dims = {}, K options = {}) {
  return detail::sum_any<X>({"sum", dims, detail::keeps(options), false}, x);
}

/// Likewise, for floating dtypes. The mean of nothing is NaN.
template <TensorLike X, detail::KeepDim K = ReduceOptions>
auto mean(X&& x, const Shape& dims = {}, K options = {}) {
  static_assert(detail::holds<Floating<detail::ElementOf<X>>>,
                "samegrad: mean needs a floating-point tensor; use sg::cast<float>(x)");
  return detail::sum_any<X>({"mean", dims, detail::keeps(options), true}, x);
}

}  // namespace samegrad
