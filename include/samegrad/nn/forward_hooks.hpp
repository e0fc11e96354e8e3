// Functions that see, and may replace, a module's result. A module is a plain struct with no room for them, so they are
// found by its address and type.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/core/type_name.hpp"
#include "samegrad/tensor/tensor.hpp"

namespace samegrad {
namespace detail {

/// Given the module's first argument, undefined unless that is a tensor, and its result, which it may rebind.
using RunForwardHooks = void (*)(const void* module, const char* type, const AnyTensor& input, AnyTensor* output);

/// Null while there is no hook.
SG_DETAIL_SHARED inline std::atomic<RunForwardHooks> run_forward_hooks{nullptr};

template <class = void>
class SG_DETAIL_SHARED ForwardHooks {
 public:
  struct Entry {
    const void* module;
    const char* type;  // a module's first member has its address
    std::function<void(const AnyTensor& input, AnyTensor& output)> call;
  };

  static void add(std::shared_ptr<const Entry> entry) {
    const std::lock_guard lock(mutex);
    entries.push_back(std::move(entry));
    run_forward_hooks = &run;
  }
  static void remove(const std::shared_ptr<const Entry>& entry) {
    const std::lock_guard lock(mutex);
    std::erase(entries, entry);
    if (entries.empty()) run_forward_hooks = nullptr;
  }

 private:
  static void run(const void* module, const char* type, const AnyTensor& input, AnyTensor* output) {
    std::vector<std::shared_ptr<const Entry>> own;
    std::unique_lock lock(mutex);
    for (const auto& entry : entries) {
      if (entry->module == module && std::strcmp(entry->type, type) == 0) own.push_back(entry);
    }
    lock.unlock();
    if (!own.empty() && output == nullptr) fail("forward hook", class_name(type), " returns no tensor");
    for (const auto& entry : own) entry->call(input, *output);
  }

  static inline std::mutex mutex;
  static inline std::vector<std::shared_ptr<const Entry>> entries;
};

template <class X>
X hook_argument(const char* what, const AnyTensor& x) {
  const Array& a = array_or_none(x);
  if (!a.defined() || a.kind->dtype != dtype_of<ElementOf<X>> || a.kind->on->id != Runtime<DeviceOf<X>>::id) {
    fail("forward hook", "it takes a tensor of ", dtype_of<ElementOf<X>>, " on ", DeviceOf<X>::name,
         ", but the module's ", what, " is ",
         a.defined() ? text(a.kind->dtype, " on ", a.kind->on->name) : "not a tensor");
  }
  return X(AnyTensor(x));
}

template <class Result, class... X>
auto erased_hook(std::function<Result(X...)> hook) {
  static_assert(sizeof...(X) == 1 || sizeof...(X) == 2, "samegrad: a forward hook takes (output) or (input, output)");
  using First = TensorOf<std::tuple_element_t<0, std::tuple<X...>>>;
  using Output = TensorOf<std::tuple_element_t<sizeof...(X) - 1, std::tuple<X...>>>;
  return [function = std::move(hook)]([[maybe_unused]] const AnyTensor& input, AnyTensor& output) {
    const auto call = [&] {
      if constexpr (sizeof...(X) == 1) {
        return function(hook_argument<Output>("result", output));
      } else {
        return function(hook_argument<First>("first argument", input), hook_argument<Output>("result", output));
      }
    };
    if constexpr (std::is_void_v<Result>) {
      call();
    } else {
      rebind(output, Output(call()));
    }
  };
}

template <class First, class... Rest>
AnyTensor first_tensor([[maybe_unused]] const First& first, const Rest&... /*rest*/) {
  if constexpr (TensorLike<First>) {
    return evaluated(first);
  } else {
    return {};
  }
}
inline AnyTensor first_tensor() { return {}; }

/// Shows the hooks a module's result: a tensor, or the first of a pair or tuple.
template <class Y>
void offer_to_hooks(const void* module, const char* type, const AnyTensor& input, Y& result) {
  const RunForwardHooks run = run_forward_hooks.load(std::memory_order_relaxed);
  if (run == nullptr) return;
  if constexpr (std::derived_from<Y, AnyTensor>) {
    run(module, type, input, &result);
  } else if constexpr (AnyExpr<Y>) {
    TensorOf<Y> value = result;
    run(module, type, input, &value);
    result = value;
  } else if constexpr (requires { result.first; }) {
    offer_to_hooks(module, type, input, result.first);
  } else if constexpr (requires { typename std::tuple_element<0, Y>::type; }) {
    offer_to_hooks(module, type, input, std::get<0>(result));
  } else {
    run(module, type, input, nullptr);
  }
}

inline bool has_forward_hooks() { return run_forward_hooks.load(std::memory_order_relaxed) != nullptr; }

/// `module.forward`, with its hooks.
template <class M, class... Args>
decltype(auto) call_forward(M& module, Args&&... args) {
  using Result = decltype(module.forward(std::forward<Args>(args)...));
  if constexpr (std::is_object_v<Result> && !std::is_const_v<Result>) {
    const AnyTensor input = has_forward_hooks() ? first_tensor(args...) : AnyTensor();
    Result result = module.forward(std::forward<Args>(args)...);
    offer_to_hooks(&module, signature_naming<std::remove_const_t<M>>(), input, result);
    return result;
  } else {
    bool no_tensor = true;
    offer_to_hooks(&module, signature_naming<std::remove_const_t<M>>(), {}, no_tensor);
    return module.forward(std::forward<Args>(args)...);
  }
}

template <class F>
concept NamesItsArguments = requires(F function) {
  std::function(function);
};

}  // namespace detail

namespace nn {

/// A hook on one module, which lasts as long as this does. The module must stay where it is; a copy has no hooks.
class [[nodiscard]] ForwardHook {
 public:
  ForwardHook() = default;
  template <class M, class F>
  ForwardHook(const M& module, F hook) {
    static_assert(detail::holds<detail::NamesItsArguments<F>>,
                  "samegrad: a forward hook names the types of its tensors, as in [](const sg::Tensor<float>& output)");
    using Hooks = detail::ForwardHooks<std::void_t<M>>;
    const auto entry = std::make_shared<const typename Hooks::Entry>(typename Hooks::Entry{
        &module, detail::signature_naming<M>(), detail::erased_hook(std::function(std::move(hook)))});
    Hooks::add(entry);
    registration_ = std::shared_ptr<void>(nullptr, [entry](void* /*null*/) { Hooks::remove(entry); });
  }

  void remove() { registration_.reset(); }

 private:
  std::shared_ptr<void> registration_;
};

}  // namespace nn
}  // namespace samegrad
