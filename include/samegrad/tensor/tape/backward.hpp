// One backward pass: carries gradients along the tape, and makes each lie as the value that it belongs to does.
#pragma once

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "samegrad/autograd/schedule.hpp"
#include "samegrad/tensor/array/broadcast.hpp"
#include "samegrad/tensor/tape/leaf.hpp"

namespace samegrad {

struct BackwardOptions {
  /// Keeps the saved tensors, so that backward can pass through this graph again.
  bool retain_graph = false;
};

namespace detail {

/// The public members are what a node's `backward` sees. Inputs are numbered as they were recorded.
class Backward {
 public:
  SG_DETAIL_OUTLINE static void run(const AnyTensor& root, Array seed, BackwardOptions options) {
    const Ref<Node> node = variable_of(root).node;
    if (!variable_of(root).requires_grad()) {
      fail("backward", "the tensor does not require a gradient: no input did, or it was made under NoGrad");
    }
    const NoGrad no_grad;
    Backward pass(*node);
    pass.receive(0, std::move(seed));
    pass.schedule_.for_each([&](std::size_t number) { pass.visit(number, options); });
    if (pass.buckets_) pass.engine_->finish_buckets(*pass.buckets_);
  }

  /// Set by the node that scales a loss, and passed on to the leaves.
  Ref<Counted> loss_scale;

  /// The gradient of the output, in any layout. If `is_exclusive`, the node may overwrite it.
  const Array& grad() const { return grad_; }
  const Array& saved(std::size_t i) const { return node_->saved(i); }
  bool needs(std::size_t i) const { return static_cast<bool>(node_->edges[i]); }
  /// Of an input that `needs` a gradient.
  const Form& form(std::size_t i) const { return node_->edges[i]->form; }

  /// Gives an input its gradient, which may lie in any way and may still have the shape that the input was broadcast
  /// to. Does nothing if the array is undefined or the input needs none.
  SG_DETAIL_OUTLINE void send(std::size_t i, Array gradient) {
    if (!needs(i) || !gradient.defined()) return;
    if (gradient.shape != form(i).shape) gradient = sum_to(node_->name, gradient, form(i).shape);
    receive(schedule_.number_of(node_->edges[i].get()), std::move(gradient));
  }

  /// `send` for addends whose sum must first pass through `after_sum`.
  SG_DETAIL_OUTLINE void send_after_sum(std::size_t i, Array terms, AfterSum after_sum) {
    if (!needs(i)) return;
    Node& target = *node_->edges[i];
    if (!target.is_leaf || !target.form.is_whole()) return send(i, after_sum(all_reduced(target.name, terms)));
    deliver(static_cast<Leaf&>(target), {}, std::move(terms), after_sum);
  }

  /// For a node that adds to only a part of an input: `add(total, term)` is given what the input has been sent so far,
  /// or zeros, and the node's own gradient in the same dtype.
  SG_DETAIL_OUTLINE void add_to_part(std::size_t i, FunctionRef<void(const Array& total, const Array& term)> add) {
    Slot& sum = slot(schedule_.number_of(node_->edges[i].get()));
    const Shape order = form(i).order();
    Array term = grad_;
    if (!sum.direct.defined()) sum.direct = zeros_like_form(form(i), order);
    if (form(i).kind->wide != nullptr) widen_long_sum(sum, term);
    if (!is_exclusive(sum.direct) || !all_dense(sum.direct, order)) sum.direct = copy_of(sum.direct, order);
    sum.direct.mark_written();
    add(sum.direct, term);
  }

 private:
  /// A node's gradient so far, in two parts. Few nodes have one at a time, so slots are reused.
  struct Slot {
    Array direct;
    Array pending;  // as addends
    int terms = 0;
  };

  explicit Backward(Node& root) : schedule_(root), slot_of_(schedule_.size(), none) { slots_.reserve(4); }

  Slot& slot(std::size_t number) {
    std::size_t& index = slot_of_[number];
    if (index == none && free_.empty()) {
      index = slots_.size();
      slots_.emplace_back();
    } else if (index == none) {
      index = free_.back();
      free_.pop_back();
    }
    return slots_[index];
  }

  void receive(std::size_t number, Array gradient) {
    const Node& target = schedule_.node(number);
    Slot& sum = slot(number);
    if (gradient.is_partial()) {
      if (gradient.kind->wide != nullptr) gradient = widened_array(gradient);
      gradient = target.form.is_whole() ? accumulate_partial(sum.pending, std::move(gradient), target.form.order())
                                        : all_reduced(target.name, std::move(gradient));
      if (!gradient.defined()) return;
    }
    if (!gradient.is_whole() || !target.form.is_whole()) gradient = placed_as("backward", gradient, target.form);
    if (target.form.kind->wide != nullptr) widen_long_sum(sum, gradient);
    if (sum.direct.defined()) {
      accumulate(sum.direct, std::move(gradient), target.form.order());
    } else {
      sum.direct = std::move(gradient);
    }
  }

  /// A 16-bit gradient goes on in float once it has more than a few terms, or one that is float.
  SG_DETAIL_OUTLINE static void widen_long_sum(Slot& sum, Array& term) {
    constexpr int few = 4;
    const auto is_wide = [](const Array& a) { return a.defined() && a.kind->wide == nullptr; };
    if (++sum.terms <= few && !is_wide(term) && !is_wide(sum.direct)) return;
    if (sum.direct.defined() && !is_wide(sum.direct)) sum.direct = widened_array(sum.direct);
    if (!is_wide(term)) term = widened_array(term);
  }

  SG_DETAIL_OUTLINE void visit(std::size_t number, BackwardOptions options) {
    Node& node = schedule_.node(number);
    Slot sum;
    if (const std::size_t index = slot_of_[number]; index != none) {
      sum.direct = std::exchange(slots_[index].direct, {});
      if (sum.direct.defined() && node.form.kind->wide != nullptr)
        sum.direct = narrowed_to(node.form.kind, std::move(sum.direct));
      slots_[index].terms = 0;
      if (slots_[index].pending.defined()) sum.pending = std::exchange(slots_[index].pending, {});
      free_.push_back(index);
    }
    if (node.is_leaf) return deliver(static_cast<Leaf&>(node), std::move(sum.direct), std::move(sum.pending), nullptr);
    const std::lock_guard lock(node.mutex);
    node.check_not_released();  // by a pass on another thread, since this one began
    if (sum.pending.defined() && node.passes_partial) {
      differentiate(node, std::move(sum.pending));
    } else if (sum.pending.defined()) {
      accumulate(sum.direct, narrowed_to(node.form.kind, all_reduced(node.name, std::move(sum.pending))),
                 node.form.order());
    }
    if (sum.direct.defined()) differentiate(node, std::move(sum.direct));
    if (!options.retain_graph) node.release_saved();
    if (buckets_) engine_->poll_buckets(*buckets_);
  }

  void deliver(Leaf& leaf, Array&& direct, Array&& pending, AfterSum after_sum) {
    if (!leaf.active || (!direct.defined() && !pending.defined())) return;
    const std::lock_guard lock(leaf.mutex);
    leaf.begin_delivery(loss_scale);
    if (direct.defined()) {
      leaf.has_local_term = true;
      leaf.add_gradient(std::move(direct));
    }
    if (!pending.defined()) return;
    engine_ = pending.group().engine;
    engine_->add_to_buckets(buckets_, leaf, std::move(pending), after_sum);
  }

  void differentiate(Node& node, Array&& gradient) {
    const OpScope scope(node.name, true);
    node_ = &node;
    grad_ = std::move(gradient);
    node.backward(*this);
    grad_ = {};
  }

  static constexpr std::size_t none = SIZE_MAX;

  Schedule schedule_;
  std::vector<std::size_t> slot_of_;
  std::vector<Slot> slots_;
  std::vector<std::size_t> free_;
  const SplitEngine* engine_ = nullptr;
  Ref<Counted> buckets_;
  Node* node_ = nullptr;
  Array grad_;
};

}  // namespace detail
}  // namespace samegrad
