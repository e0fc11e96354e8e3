// Lets users put their own operations on the tape.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/tensor/tape/custom_node.hpp"
#include "samegrad/tensor/tensor.hpp"

namespace samegrad {

struct CustomOpOptions {
  /// `backward` is made of recorded operations on its gradients and saved tensors, and each of those is an input, a
  /// result or a constant. It then serves derivatives of any order and forward mode, which otherwise throw.
  bool differentiable = false;
};

namespace detail {

/// A tuple of tensors or expressions, or one alone, as tensors.
template <TensorLike X>
TensorOf<X> as_tensors(const X& x) {
  return evaluated(x);
}
template <TensorLike... X>
std::tuple<TensorOf<X>...> as_tensors(const std::tuple<X...>& items) {
  return std::apply([](const auto&... x) { return std::tuple{as_tensors(x)...}; }, items);
}

template <class X>
std::vector<AnyTensor> untyped(const X& tensors) {
  if constexpr (TensorLike<X>) {
    return {tensors};
  } else {
    return std::apply([](const auto&... x) { return std::vector<AnyTensor>{x...}; }, tensors);
  }
}

template <class X>
X typed_as(const std::vector<AnyTensor>& tensors) {
  X out;
  std::size_t next = 0;
  if constexpr (TensorLike<X>) {
    rebind(out, tensors[next]);
  } else {
    std::apply([&](auto&... x) { (rebind(x, tensors[next++]), ...); }, out);
  }
  return out;
}

}  // namespace detail

/// Returns `result` as a function of `inputs` whose gradient is your own; what `result` had recorded is dropped.
/// `backward(grad, saved)` returns one tensor for each input, undefined where there is no gradient. Pass what it needs
/// in `saved`, which is checked for writes and freed after use. `name` is a literal.
template <TensorLike X, class Y = detail::TensorOf<X>>
Y custom_op(const char* name, const X& result, const std::vector<std::type_identity_t<Y>>& inputs,
            const std::vector<std::type_identity_t<Y>>& saved,
            std::type_identity_t<std::function<std::vector<Y>(const Y&, const std::vector<Y>&)>> backward,
            CustomOpOptions options = {}) {
  using Untyped = std::vector<detail::AnyTensor>;
  static_assert(detail::holds<Floating<detail::ElementOf<X>>>,
                "samegrad: only floating-point tensors can have gradients");
  auto erased = [function = std::move(backward)](const Untyped& grads, const Untyped& kept) {
    std::vector<Y> tensors;
    for (const detail::AnyTensor& x : kept) tensors.emplace_back(detail::AnyTensor(x));
    const std::vector<Y> gradients = function(Y(detail::AnyTensor(grads[0])), tensors);
    return Untyped(gradients.begin(), gradients.end());
  };
  return Y(std::move(detail::CustomNode<>::record(name, Untyped(1, detail::evaluated(result)),
                                                  {inputs.begin(), inputs.end()}, {saved.begin(), saved.end()},
                                                  std::move(erased), options.differentiable)[0]));
}

/// The same for tensors of any dtypes. `results` is a `std::tuple` or one tensor, and `backward` is given their
/// gradients in the same form: zeros for a result that was not used, and undefined for one that is not floating. It
/// returns a tuple with the types of `inputs`.
template <class Results, TensorLike... Input, TensorLike... Kept, class F>
auto custom_op(const char* name, const Results& results, const std::tuple<Input...>& inputs,
               const std::tuple<Kept...>& saved, F backward, CustomOpOptions options = {}) {
  using Untyped = std::vector<detail::AnyTensor>;
  using Outputs = decltype(detail::as_tensors(results));
  auto erased = [function = std::move(backward)](const Untyped& grads, const Untyped& kept) {
    const std::tuple<detail::TensorOf<Input>...> gradients =
        function(detail::typed_as<Outputs>(grads), detail::typed_as<std::tuple<detail::TensorOf<Kept>...>>(kept));
    return detail::untyped(gradients);
  };
  return detail::typed_as<Outputs>(detail::CustomNode<>::record(
      name, detail::untyped(detail::as_tensors(results)), detail::untyped(detail::as_tensors(inputs)),
      detail::untyped(detail::as_tensors(saved)), std::move(erased), options.differentiable));
}

}  // namespace samegrad
