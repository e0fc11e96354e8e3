// One backward pass: carries gradients along the tape, and makes each lie as the value that it belongs to does.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "samegrad/autograd/schedule.hpp"
#include "samegrad/tensor/broadcast.hpp"
#include "samegrad/tensor/leaf.hpp"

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

  /// What an input has been sent so far, or zeros, for a node that adds to only a part of it.
  SG_DETAIL_OUTLINE const Array& total(std::size_t i) {
    Array& sum = slot(schedule_.number_of(node_->edges[i].get())).direct;
    const Shape order = form(i).order();
    if (!sum.defined()) sum = zeros_like_form(form(i), order);
    if (!is_exclusive(sum) || !all_dense(sum, order)) sum = copy_of(sum, order);
    sum.mark_written();
    return sum;
  }

 private:
  /// A node's gradient so far, in two parts. Few nodes have one at a time, so slots are reused.
  struct Slot {
    Array direct;
    Array pending;  // as addends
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
    if (gradient.axis == addends) {
      gradient = target.form.is_whole() ? accumulate_addends(sum.pending, std::move(gradient), target.form.order())
                                        : sum_of_addends(target.name, std::move(gradient));
      if (!gradient.defined()) return;
    }
    if (!gradient.is_whole() || !target.form.is_whole()) gradient = lying_as("backward", gradient, target.form);
    if (sum.direct.defined()) {
      accumulate(sum.direct, std::move(gradient), target.form.order());
    } else {
      sum.direct = std::move(gradient);
    }
  }

  SG_DETAIL_OUTLINE void visit(std::size_t number, BackwardOptions options) {
    Node& node = schedule_.node(number);
    if (const std::size_t index = slot_of_[number]; index != none) {
      Array direct = std::exchange(slots_[index].direct, {});
      Array pending = slots_[index].pending.defined() ? std::exchange(slots_[index].pending, {}) : Array{};
      free_.push_back(index);
      if (node.is_leaf) return deliver(static_cast<Leaf&>(node), std::move(direct), std::move(pending));
      if (pending.defined() && node.takes_addends) {
        differentiate(node, std::move(pending));
      } else if (pending.defined()) {
        accumulate(direct, sum_of_addends(node.name, std::move(pending)), node.form.order());
      }
      if (direct.defined()) differentiate(node, std::move(direct));
    }
    if (!options.retain_graph) node.release_saved();
    if (buckets_) engine_->poll_buckets(*buckets_);
  }

  void deliver(Leaf& leaf, Array&& direct, Array&& pending) {
    if (!leaf.active) return;
    leaf.note_scale(loss_scale);
    if (direct.defined()) leaf.add_gradient(std::move(direct));
    if (!pending.defined()) return;
    engine_ = pending.group().engine;
    engine_->add_to_buckets(buckets_, leaf, std::move(pending));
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
