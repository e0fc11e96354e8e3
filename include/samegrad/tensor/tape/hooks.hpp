// Functions that see, and may replace, a tensor's gradient on its way; and the gradient that `retain_grad` keeps.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/tensor/tape/record.hpp"

namespace samegrad {
namespace detail {

struct Hook : Counted {
  /// Undefined to leave the gradient as it is.
  virtual AnyTensor call(const AnyTensor& gradient) = 0;

  std::atomic<bool> removed{false};
};

template <class X, class F>
struct TypedHook final : Hook {
  explicit TypedHook(F given) : function(std::move(given)) {}

  AnyTensor call(const AnyTensor& gradient) override {
    const X typed{AnyTensor(gradient)};
    if constexpr (std::is_void_v<decltype(function(typed))>) {
      function(typed);
      return {};
    } else {
      return X(function(typed));
    }
  }

  F function;
};

/// Its node's mutex guards it.
template <class = void>
struct HookList final : NodeHooks {
  std::vector<Ref<Hook>> hooks;
  bool retains = false;

  /// The list of the node of `x`, which must require a gradient.
  static void change(const char* op, const AnyTensor& x, FunctionRef<void(HookList&)> edit) {
    if (!variable_of(x).requires_grad()) fail(op, "the tensor does not require a gradient, so none will reach it");
    Node& node = *variable_of(x).node;
    const std::lock_guard lock(node.mutex);
    if (!node.hooks) {
      node.hooks = make_ref<HookList>();
      node.hooks->run = &run_all;
    }
    auto& list = static_cast<HookList&>(*node.hooks);
    std::erase_if(list.hooks, [](const Ref<Hook>& hook) { return hook->removed.load(); });
    edit(list);
  }

 private:
  static AnyTensor run_all(Node& node, AnyTensor gradient, bool may_retain) {
    auto& list = static_cast<HookList&>(*node.hooks);
    std::unique_lock lock(node.mutex);
    const std::vector<Ref<Hook>> now = list.hooks;
    lock.unlock();  // a hook may read its tensor's gradient
    for (const Ref<Hook>& hook : now) {
      if (hook->removed) continue;
      // Other nodes may share the gradient's memory, and the hook may write to it.
      const Array& shared = array_of(gradient);
      gradient = record(PassesGradient<>{{"hook"}}, copy_of(shared, node.form.order()), {gradient});
      const AnyTensor result = hook->call(gradient);
      if (!handle_of(result)) continue;
      const Array& a = array_of(result);
      if (a.shape != node.form.shape)
        fail("hook", "it returned the shape ", a.shape, " for a gradient of shape ", node.form.shape);
      check_same_device("hook", node.form, a);
      gradient = record(PassesGradient<>{{"hook"}}, placed_as("hook", unexposed(a), node.form), {result});
    }
    lock.lock();
    if (list.retains && may_retain) {
      Array total = copy_of(array_of(gradient), node.form.order());
      if (list.retained) add_into(total, total, list.retained->array);
      list.retained = make_ref<Variable>(std::move(total));
    }
    return gradient;
  }
};

}  // namespace detail

/// Stands for a hook on a tensor. The hook stays when this is destroyed.
class HookHandle {
 public:
  HookHandle() = default;
  explicit HookHandle(detail::Ref<detail::Hook> hook) : hook_(std::move(hook)) {}

  /// The hook is not called again.
  void remove() const {
    if (hook_) hook_->removed = true;
  }

 private:
  detail::Ref<detail::Hook> hook_;
};

}  // namespace samegrad
