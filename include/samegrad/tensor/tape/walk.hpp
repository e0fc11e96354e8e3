// What every pass along the tape shares: the order of the nodes, which of them lead to a wanted gradient, and what a
// node may ask about itself. Inputs are numbered as they were recorded.
#pragma once

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "samegrad/autograd/schedule.hpp"
#include "samegrad/tensor/tape/variable.hpp"

namespace samegrad::detail {

class Walk {
 public:
  /// Set by the node that scales a loss, and passed on to the leaves.
  Ref<Counted> loss_scale;

  const Array& saved(std::size_t i) const { return node_->saved(i); }
  bool needs(std::size_t i) const { return node_->edges[i] && (roles_.empty() || is_on_path(*node_->edges[i])); }
  /// Of an input that `needs` a gradient.
  const Form& form(std::size_t i) const { return node_->edges[i]->form; }
  Node& node() const { return *node_; }

  /// A place that lasts for this pass, through which the results of one operation reach its node.
  template <class = void>
  Ref<Counted>& mailbox(const Node& owner) {
    mailboxes_.resize(schedule_.size());
    return mailboxes_[schedule_.number_of(&owner)];
  }

 protected:
  /// What a pass that has targets does at a node.
  struct Role {
    bool is_target = false;
    bool leads_on = false;  // to a target, so it is differentiated
  };

  explicit Walk(Node& root) : schedule_(root) {}

  /// Leaves out all that does not lead to these nodes; and, if it `stops` at them, all that lies beyond.
  template <class = void>
  void aim_at(List<Node*> targets, bool stops) {
    roles_.resize(schedule_.size());
    for (const Node* target : targets) {
      if (schedule_.contains(target)) roles_[schedule_.number_of(target)].is_target = true;
    }
    std::vector<std::size_t> order;
    Schedule(schedule_).for_each([&](std::size_t number) { order.push_back(number); });
    for (; !order.empty(); order.pop_back()) {
      Role& role = roles_[order.back()];
      for (const Ref<Node>& edge : schedule_.node(order.back()).edges) {
        role.leads_on = role.leads_on || (edge && is_on_path(*edge) && !(stops && role.is_target));
      }
    }
  }

  bool has_targets() const { return !roles_.empty(); }
  bool is_target(std::size_t number) const { return has_targets() && roles_[number].is_target; }
  bool goes_through(std::size_t number) const { return !has_targets() || roles_[number].leads_on; }

  /// Throws, before any gradient changes, unless every node that the pass goes through would give the right answer.
  SG_DETAIL_COMPILED void check_nodes() const {
    for (std::size_t number = 0; number < schedule_.size(); ++number) {
      if (!goes_through(number)) continue;
      const std::lock_guard lock(schedule_.node(number).mutex);
      schedule_.node(number).check();
    }
  }

  Schedule schedule_;
  Node* node_ = nullptr;

 private:
  SG_DETAIL_COMPILED bool is_on_path(const Node& node) const {
    const Role& role = roles_[schedule_.number_of(&node)];
    return role.is_target || role.leads_on;
  }

  std::vector<Role> roles_;  // empty if every leaf is wanted
  std::vector<Ref<Counted>> mailboxes_;
};

inline void check_differentiable(const char* op, const AnyTensor& root) {
  if (variable_of(root).requires_grad()) return;
  fail(op, "the tensor does not require a gradient: no input did, or it was made under NoGrad");
}

/// A function that is run again must not add to the leaves' gradients again.
inline void check_not_in_recompute() {
  if (Node::savers() != nullptr) fail("recompute", "the function must not call backward; use autograd::grad");
}

}  // namespace samegrad::detail
