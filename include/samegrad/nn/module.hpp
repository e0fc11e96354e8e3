// SG_MODULE, which makes a plain struct a module.
#pragma once

#include <initializer_list>
#include <ostream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "samegrad/nn/collect.hpp"
#include "samegrad/nn/forward_hooks.hpp"
#include "samegrad/nn/members.hpp"
#include "samegrad/nn/parameter_list.hpp"
#include "samegrad/nn/weight_type.hpp"

namespace samegrad {
namespace detail {

/// A module's parameters, or its floating buffers.
template <bool parameters, class M>
auto tensors_of(const M& module) {
  using W = WeightsOf<parameters, M>;
  static_assert(!std::is_void_v<W>, "samegrad: this module has no parameters, or no floating buffers");
  static_assert(!std::same_as<W, Conflict>,
                "samegrad: this module's tensors differ in dtype or kind of device; ask each part for its own");
  if constexpr (std::is_class_v<W> && !std::same_as<W, Conflict>) {
    return list_of(std::type_identity<W>{}, inventory_of(module), parameters);
  }
}

}  // namespace detail
}  // namespace samegrad

/// Makes the enclosing struct a module, given the names of all its data members. It gains:
///  - `operator()`, which calls `forward`, and `register_forward_hook(hook)`, which gives an `nn::ForwardHook`;
///  - `parameters()`, `named_parameters()`, `buffers()`, `named_buffers()`, `zero_grad()` and `requires_grad_(bool)`;
///  - `state_dict()` and `load_state_dict(state, {.strict = true})`;
///  - `train(bool)` and `eval()`, which set every `nn::Mode` inside;
///  - printing with `<<`, which shows the result of an `extra_repr()` member if there is one.
/// What follows it in the class is public. C++ does not allow it in a class defined inside a function.
//
// A structured binding proves the count of the names. It is in a static function, where they shadow nothing, and `used`
// runs the check for a template that is only ever constructed.
#define SG_MODULE(...)                                                                   \
  SG_DETAIL_MODULE_INTERFACE                                                             \
  auto samegrad_members() const { return std::tie(__VA_ARGS__); }                        \
  void samegrad_collect(::samegrad::detail::Inventory& samegrad_out) const {             \
    ::samegrad::detail::collect_members(samegrad_out, #__VA_ARGS__, samegrad_members()); \
  }                                                                                      \
  template <class SamegradSelf>                                                          \
  static void SG_MODULE_must_list_every_data_member(const SamegradSelf& samegrad_self) { \
    static_assert(sizeof(#__VA_ARGS__) > 1 || std::is_empty_v<SamegradSelf>);            \
    __VA_OPT__([[maybe_unused]] const auto& [__VA_ARGS__] = samegrad_self;)              \
    ::samegrad::detail::check_module(samegrad_self, samegrad_self.samegrad_members());   \
  }                                                                                      \
  __attribute__((used)) void samegrad_check() const { SG_MODULE_must_list_every_data_member(*this); }

// All of a module but `samegrad_collect`. Members that cost much, or whose result depends on the whole class, are
// templates, so that they are compiled only when called.
#define SG_DETAIL_MODULE_INTERFACE                                                                                   \
 public:                                                                                                             \
  template <class... SamegradArgs>                                                                                   \
  decltype(auto) operator()(SamegradArgs&&... samegrad_args) {                                                       \
    return ::samegrad::detail::call_forward(*this, std::forward<SamegradArgs>(samegrad_args)...);                    \
  }                                                                                                                  \
  template <class... SamegradArgs>                                                                                   \
  decltype(auto) operator()(SamegradArgs&&... samegrad_args) const {                                                 \
    return ::samegrad::detail::call_forward(*this, std::forward<SamegradArgs>(samegrad_args)...);                    \
  }                                                                                                                  \
  template <class SamegradItem>                                                                                      \
  decltype(auto) operator()(std::initializer_list<SamegradItem> samegrad_list) {                                     \
    return ::samegrad::detail::call_forward(*this, std::vector<SamegradItem>(samegrad_list));                        \
  }                                                                                                                  \
  template <class SamegradItem>                                                                                      \
  decltype(auto) operator()(std::initializer_list<SamegradItem> samegrad_list) const {                               \
    return ::samegrad::detail::call_forward(*this, std::vector<SamegradItem>(samegrad_list));                        \
  }                                                                                                                  \
  template <class SamegradHook>                                                                                      \
  ::samegrad::nn::ForwardHook register_forward_hook(SamegradHook samegrad_hook) const {                              \
    return {*this, std::move(samegrad_hook)};                                                                        \
  }                                                                                                                  \
  SG_DETAIL_MODULE_TENSORS(parameters, true)                                                                         \
  SG_DETAIL_MODULE_TENSORS(buffers, false)                                                                           \
  template <class = void>                                                                                            \
  ::samegrad::StateDict state_dict() const {                                                                         \
    return ::samegrad::detail::inventory_of(*this).state_dict();                                                     \
  }                                                                                                                  \
  template <class = void>                                                                                            \
  ::samegrad::LoadResult load_state_dict(const ::samegrad::StateDict& samegrad_state,                                \
                                         ::samegrad::LoadOptions samegrad_options = {}) {                            \
    return ::samegrad::detail::inventory_of(*this).load(samegrad_state, samegrad_options);                           \
  }                                                                                                                  \
  void train(bool samegrad_on = true) { ::samegrad::detail::inventory_of(*this).set_training(samegrad_on); }         \
  void eval() { train(false); }                                                                                      \
  void zero_grad() { ::samegrad::detail::inventory_of(*this).zero_grad(); }                                          \
  void requires_grad_(bool samegrad_on = true) {                                                                     \
    ::samegrad::detail::inventory_of(*this).set_requires_grad(samegrad_on);                                          \
  }                                                                                                                  \
  struct SamegradPrinted {                                                                                           \
    ::samegrad::detail::Inventory inventory;                                                                         \
  };                                                                                                                 \
  /* NOLINTNEXTLINE(google-explicit-constructor): it lets the friend below take a class that it cannot name */       \
  operator SamegradPrinted() const { return {::samegrad::detail::inventory_of(*this, true)}; }                       \
  [[maybe_unused]] friend std::ostream& operator<<(std::ostream& samegrad_out, const SamegradPrinted& samegrad_it) { \
    return samegrad_out << samegrad_it.inventory.describe();                                                         \
  }

#define SG_DETAIL_MODULE_TENSORS(name, are_parameters)           \
  template <bool samegrad_flag = are_parameters>                 \
  auto name() const {                                            \
    return ::samegrad::detail::tensors_of<samegrad_flag>(*this); \
  }                                                              \
  template <bool samegrad_flag = are_parameters>                 \
  auto named_##name() const {                                    \
    return name<samegrad_flag>().named();                        \
  }
