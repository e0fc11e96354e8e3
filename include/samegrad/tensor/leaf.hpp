// The end of the tape: where a tensor that the user marked keeps its gradient.
#pragma once

#include <utility>

#include "samegrad/tensor/split/engine.hpp"
#include "samegrad/tensor/variable.hpp"

namespace samegrad::detail {

/// The gradient lies as the tensor does, dense in the same order.
class Leaf : public Node {
 public:
  explicit Leaf(const Form& tensor) : Node("leaf", tensor), order(tensor.order()) { is_leaf = true; }

  const Shape order;
  /// The `Parameter` that owned this has been destroyed or replaced, so training it would change nothing.
  bool retired = false;
  /// Addends that `DataParallel::no_sync` has held back.
  Array deferred;
  /// The scaler, if any, whose factor is still in the gradient; and whether passes with different ones have added to
  /// it.
  Ref<Counted> loss_scale;
  bool mixed_scales = false;

  /// A pass that was scaled so is about to add to the gradient.
  void note_scale(const Ref<Counted>& scale) {
    if (stored() != nullptr || deferred.defined()) {
      mixed_scales = mixed_scales || loss_scale != scale;
    } else {
      loss_scale = scale;
    }
  }

  /// Null if absent. Sums what was deferred, which all ranks must then do.
  const Array* gradient() {
    if (deferred.defined()) add_gradient(sum_of_addends("backward", std::exchange(deferred, {})));
    const Variable* variable = stored();
    return variable != nullptr ? &variable->array : nullptr;
  }

  void clear_gradient() {
    if (deferred.defined()) deferred = {};
    store({});
    loss_scale = {};
    mixed_scales = false;
  }

  /// Takes an array that nothing else refers to, and keeps the scale.
  void replace_gradient(Array value) {
    deferred = {};
    store(make_ref<Variable>(std::move(value)));
  }

  /// Never changes a gradient that the user still holds.
  SG_DETAIL_OUTLINE void add_gradient(Array term) {
    const Variable* held = stored();
    if (held != nullptr && held->has_one_owner() && is_exclusive(held->array)) {
      return add_into(held->array, held->array, term);
    }
    if (held != nullptr) {
      accumulate(term, held->array, order);
    } else if (!is_exclusive(term) || !all_dense(term, order)) {
      term = copy_of(term, order);
    }
    term.strides = dense_strides(term.shape, order);
    store(make_ref<Variable>(std::move(term)));
  }

  void check() const override {
    if (!retired) return;
    fail("backward", "a Parameter of shape ", form.shape, " was destroyed or replaced after the forward pass; was its ",
         "module copied, as in `for (auto layer : layers)`?");
  }

 private:
  void backward(Backward& /*pass*/) override {}

  // The typed subclass keeps the `std::optional<Tensor>` that `grad()` refers to.
  virtual const Variable* stored() const = 0;
  virtual void store(Ref<Variable> gradient) = 0;
};

/// Null unless `x` is a leaf that requires a gradient, or once did.
inline Leaf* leaf_of(const AnyTensor& x) {
  Node* node = variable_of(x).node.get();
  return node != nullptr && node->is_leaf ? static_cast<Leaf*>(node) : nullptr;
}

}  // namespace samegrad::detail
