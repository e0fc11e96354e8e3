// Gradients as results, which leave every `.grad()` alone and can be differentiated in turn.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "samegrad/derivatives/graph_pass.hpp"
#include "samegrad/ops/join.hpp"
#include "samegrad/tensor/tape/roots.hpp"

namespace samegrad {
namespace detail {

/// One tensor or expression, several in braces, or a container of them.
template <class T, class D>
struct TensorList {
  TensorList() = default;
  template <TensorLike X>
  TensorList(const X& x) : items{Tensor<T, D>(x)} {}  // NOLINT(google-explicit-constructor)
  TensorList(std::initializer_list<Tensor<T, D>> list) : items(list.begin(), list.end()) {}
  template <TensorRange Range>
  TensorList(const Range& range) {  // NOLINT(google-explicit-constructor)
    for (const auto& x : range) items.push_back(Tensor<T, D>(x));
  }

  std::vector<AnyTensor> items;
};

template <class X>
struct ItemType : std::type_identity<TensorOf<ItemOf<X>>> {};
template <TensorLike X>
struct ItemType<X> : std::type_identity<TensorOf<X>> {};

/// The type of the tensor, or of those in the container.
template <class X>
using ItemTensor = typename ItemType<X>::type;

}  // namespace detail

namespace autograd {

/// `T` and `D` are those of the outputs.
template <class T, class D = Cpu>
struct GradOptions {
  /// The gradient of each output. It may be left out, or undefined, for an output of one element.
  detail::TensorList<T, D> grad_outputs = {};
  /// Keeps the saved tensors for another pass. By default, as `create_graph`.
  std::optional<bool> retain_graph = std::nullopt;
  /// Records the pass, so that its results can be differentiated.
  bool create_graph = false;
  /// An input that no output depends on gives an undefined tensor, and does not throw.
  bool allow_unused = false;
};

}  // namespace autograd

namespace detail {

/// `E` is the kind of device of the inputs.
template <class E, class T, class D>
SG_DETAIL_OUTLINE std::vector<AnyTensor> gradients_of(const TensorList<T, D>& outputs,
                                                      const std::vector<AnyTensor>& inputs,
                                                      const autograd::GradOptions<T, D>& options) {
  static_assert(holds<Floating<T>>, "samegrad: only floating-point tensors can have gradients");
  constexpr const char* op = "grad";
  std::vector<AnyTensor> seeds = options.grad_outputs.items;
  if (outputs.items.empty() || inputs.empty()) fail(op, "there must be at least one output and one input");
  if (!seeds.empty() && seeds.size() != outputs.items.size()) {
    fail(op, "there are ", seeds.size(), " grad_outputs for ", outputs.items.size(), " outputs");
  }
  seeds.resize(outputs.items.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    check_differentiable(op, outputs.items[i]);
    const Array& y = array_of(outputs.items[i]);
    if (!handle_of(seeds[i]) && y.numel() != 1) {
      fail(op, "output ", i, " has the shape ", y.shape, "; reduce it to one element, or give its .grad_outputs");
    }
    if (!handle_of(seeds[i])) seeds[i] = AnyTensor(filled<D>(new_array(y.kind, y.device, y.shape), static_cast<T>(1)));
    const Array& seed = array_of(seeds[i]);
    if (seed.shape != y.shape) fail(op, "output ", i, " has the shape ", y.shape, " and its gradient ", seed.shape);
    check_same_device(op, y, seed);
  }
  std::vector<Node*> targets;
  for (const AnyTensor& x : inputs) {
    if (!variable_of(x).requires_grad()) {
      fail(op, "input ", targets.size(), " does not require a gradient; call requires_grad_() before the forward pass");
    }
    targets.push_back(variable_of(x).node.get());
  }

  const Ref<Roots> roots = make_ref<Roots>(outputs.items, std::move(seeds));
  const bool retains = options.retain_graph.value_or(options.create_graph);
  std::vector<AnyTensor> gradients;
  if (options.create_graph) {
    using Farthest = std::conditional_t<std::same_as<D, Cpu>, E, D>;
    gradients = run_graph_pass<Farthest>(*roots, AnyTensor(roots->token()), targets, retains);
  } else {
    for (Array& a : Backward::capture(*roots, roots->token(), targets, retains)) {
      gradients.push_back(a.defined() ? AnyTensor(std::move(a)) : AnyTensor());
    }
  }
  const EnableGrad recording;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!handle_of(gradients[i])) {
      if (options.allow_unused) continue;
      fail(op, "no output depends on input ", i, "; give {.allow_unused = true} if that is meant");
    }
    // As in `.grad()`: memory of its own, laid out as the input is.
    const Array& a = array_of(gradients[i]);
    const Shape order = targets[i]->form.order();
    if (!is_exclusive(a) || !all_dense(a, order) || !handle_of(gradients[i])->has_one_owner()) {
      gradients[i] = clone_in_order(op, gradients[i], order);
    }
  }
  return gradients;
}

template <class U, class E, class T, class D>
std::vector<Tensor<U, E>> typed_gradients(const TensorList<T, D>& outputs, const TensorList<U, E>& inputs,
                                          const autograd::GradOptions<T, D>& options) {
  std::vector<Tensor<U, E>> out;
  for (AnyTensor& x : gradients_of<E>(outputs, inputs.items, options)) out.emplace_back(std::move(x));
  return out;
}

template <class T, class D>
void backward_with(const Tensor<T, D>& root, const AnyTensor& seed, const BackwardOptions& options) {
  if (!options.create_graph) return Backward::run(root, array_of(seed), options.retain_graph);
  check_differentiable("backward", root);
  check_not_in_recompute();
  const Ref<Node> node = variable_of(root).node;
  run_graph_pass<D>(*node, seed, {}, true);
}

template <class Y>
using GradOptionsOf = autograd::GradOptions<ElementOf<ItemTensor<Y>>, DeviceOf<ItemTensor<Y>>>;

}  // namespace detail

namespace autograd {

/// The gradient of the outputs by each input, where each of the two is a tensor, a container, or tensors in braces.
/// An input need not be a leaf. Only the operations between the inputs and the outputs are differentiated.
template <class Outputs, class Inputs = std::vector<detail::ItemTensor<Outputs>>>
std::vector<detail::ItemTensor<Inputs>> grad(const Outputs& outputs, const Inputs& inputs,
                                             const detail::GradOptionsOf<Outputs>& options = {}) {
  using Y = detail::ItemTensor<Outputs>;
  using X = detail::ItemTensor<Inputs>;
  return detail::typed_gradients<detail::ElementOf<X>, detail::DeviceOf<X>, detail::ElementOf<Y>, detail::DeviceOf<Y>>(
      outputs, inputs, options);
}
template <class Outputs, class U, class E>
std::vector<Tensor<U, E>> grad(const Outputs& outputs, std::initializer_list<Tensor<U, E>> inputs,
                               const detail::GradOptionsOf<Outputs>& options = {}) {
  return autograd::grad(outputs, std::vector(inputs), options);
}
template <class T, class D, class Inputs = std::vector<Tensor<T, D>>>
std::vector<detail::ItemTensor<Inputs>> grad(std::initializer_list<Tensor<T, D>> outputs, const Inputs& inputs,
                                             const std::type_identity_t<GradOptions<T, D>>& options = {}) {
  return autograd::grad(std::vector(outputs), inputs, options);
}

}  // namespace autograd
}  // namespace samegrad
