// The end of the tape: where a tensor that the user marked keeps its gradient.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "samegrad/tensor/split/engine.hpp"
#include "samegrad/tensor/tape/variable.hpp"

namespace samegrad::detail {

/// What a `Parameter` hears from its copies, and from theirs.
struct Copies final : Counted {
  Ref<Copies> of_original;
  /// One that no optimizer holds has had a gradient.
  std::atomic<bool> trained{false};
  /// The `Parameter` is gone.
  std::atomic<bool> abandoned{false};
};

/// Held by the parameters that a `DataParallel` keeps alike across processes. It is emptied when that ends.
struct Replication final : Counted {
  Ref<Group> group;
};

/// The gradient lies as the tensor does, dense in the same order. Passes on several threads may add to it, and whoever
/// calls the members that change it holds `mutex`.
class Leaf final : public Node {
 public:
  explicit Leaf(const Form& tensor) : Node("leaf", tensor), order(tensor.order()) { is_leaf = true; }

  const Shape order;
  bool is_parameter = false;
  /// The `Parameter` that owned this has been destroyed or replaced, so training it would change nothing.
  bool retired = false;
  bool has_optimizer = false;
  Ref<Copies> copies;
  Ref<Copies> copy_of_parameter;
  std::vector<Ref<Replication>> replications;
  /// Some of the gradient is not a sum over all ranks, and so may differ between them.
  bool has_local_term = false;
  /// Addends that `DataParallel::no_sync` has held back.
  Array deferred;
  /// The scaler, if any, whose factor is still in the gradient; and whether passes with different ones have added to
  /// it.
  Ref<Counted> loss_scale;
  bool mixed_scales = false;

  /// Null unless a living `DataParallel` keeps this alike across processes.
  const Group* replicated_over() const {
    for (auto each = replications.rbegin(); each != replications.rend(); ++each) {
      if ((*each)->group) return (*each)->group.get();
    }
    return nullptr;
  }

  /// A pass that was scaled so is about to add to the gradient.
  void begin_delivery(const Ref<Counted>& scale) {
    if (gradient_ || deferred.defined()) {
      mixed_scales = mixed_scales || loss_scale != scale;
    } else {
      loss_scale = scale;
    }
    if (has_optimizer) return;
    for (Copies* line = copy_of_parameter.get(); line != nullptr; line = line->of_original.get()) line->trained = true;
  }

  /// Null if absent. Sums what was deferred, which all ranks must then do.
  const Ref<Variable>& gradient() {
    if (deferred.defined()) add_gradient(all_reduced("backward", std::exchange(deferred, {})));
    return gradient_;
  }

  /// Takes `mutex` itself.
  void clear_gradient() {
    const std::lock_guard lock(mutex);
    if (deferred.defined()) deferred = {};
    gradient_ = {};
    loss_scale = {};
    mixed_scales = false;
    has_local_term = false;
  }

  /// Takes an array that nothing else refers to, and keeps the scale.
  void replace_gradient(Array value) {
    deferred = {};
    has_local_term = true;
    store(std::move(value));
  }

  /// Never changes a gradient that the user still holds.
  SG_DETAIL_OUTLINE void add_gradient(Array term) {
    term = narrowed_to(form.kind, std::move(term));
    if (gradient_ && gradient_->has_one_owner() && is_exclusive(gradient_->array)) {
      return add_into(gradient_->array, gradient_->array, term);
    }
    if (gradient_) {
      accumulate(term, gradient_->array, order);
    } else if (!is_exclusive(term) || !all_dense(term, order)) {
      term = copy_of(term, order);
    }
    term.strides = dense_strides(term.shape, order);
    store(std::move(term));
  }

  void check() const override {
    if (!retired) return;
    fail("backward", "a Parameter of shape ", form.shape, " was destroyed or replaced after the forward pass; was its ",
         "module copied, as in `for (auto layer : layers)`?");
  }

 private:
  void backward(Backward& /*pass*/) override {}

  void store(Array value) { gradient_ = make_ref<Variable>(std::move(value)); }

  Ref<Variable> gradient_;
};

/// Null unless `x` is a leaf that requires a gradient, or once did.
inline Leaf* leaf_of(const AnyTensor& x) {
  Node* node = variable_of(x).node.get();
  return node != nullptr && node->is_leaf ? static_cast<Leaf*>(node) : nullptr;
}

/// The leaf of a floating tensor that no recorded operation made. A new one is frozen.
SG_DETAIL_OUTLINE inline Leaf& ensure_leaf(const char* op, const AnyTensor& x) {
  Variable& variable = variable_of(x);
  if (!variable.node) {
    variable.node = make_ref<Leaf>(variable.array);
    variable.node->active = false;
  }
  if (!variable.node->is_leaf)
    fail(op, "this tensor is a result of ", variable.node->name, " and not a leaf; detach it");
  return *leaf_of(x);
}

/// Undefined if absent.
SG_DETAIL_OUTLINE inline AnyTensor gradient_tensor(const AnyTensor& x) {
  Leaf* leaf = leaf_of(x);
  if (leaf == nullptr) return {};
  const std::lock_guard lock(leaf->mutex);
  return AnyTensor(leaf->gradient());
}

}  // namespace samegrad::detail
