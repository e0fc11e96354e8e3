// The walk over a module's members that fills an `Inventory`.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "samegrad/nn/inventory.hpp"
#include "samegrad/nn/members.hpp"

namespace samegrad::detail {

/// Adds all that `member` holds to `out`, under `name`.
template <class X>
void collect(Inventory& out, std::string_view name, const X& member) {
  if constexpr (member_kind<X>() == MemberKind::state) {
    const Inventory::Scope scope(out, name);
    if constexpr (nn::Module<X>) {
      out.begin_module(signature_naming<X>());
      if constexpr (requires { X::samegrad_name; }) {
        if (out.describes) out.modules.back().alias = X::samegrad_name;
      }
      if constexpr (requires { std::string(member.extra_repr()); }) {
        if (out.describes) out.modules.back().details = member.extra_repr();
      }
      member.samegrad_collect(out);
      out.end_module();
    } else if constexpr (Registered<X>) {
      out.add(
          member, X::samegrad_is_parameter, !requires { X::samegrad_is_unsaved; });
    } else if constexpr (std::same_as<X, nn::Mode>) {
      out.modes.push_back(const_cast<nn::Mode*>(&member));
    } else if constexpr (is_optional<X>) {
      if (member) collect(out, "", *member);
    } else if constexpr (is_tuple<X>) {
      int i = 0;
      std::apply([&](const auto&... element) { (collect(out, text(i++), element), ...); }, member);
    } else if constexpr (Keyed<X>) {
      for (const auto& [key, element] : member) collect(out, text(key), element);
    } else {
      int i = 0;
      for (const auto& element : member) collect(out, text(i++), element);
    }
  }
}

/// `names` is the text of `SG_MODULE`'s arguments.
template <class Tuple, std::size_t... i>
void collect_members([[maybe_unused]] Inventory& out, [[maybe_unused]] std::string_view names,
                     [[maybe_unused]] const Tuple& members, std::index_sequence<i...>) {
  (collect(out, take_name(names), std::get<i>(members)), ...);
}

template <class... Members>
void collect_members(Inventory& out, std::string_view names, const std::tuple<Members...>& members) {
  collect_members(out, names, members, std::index_sequence_for<Members...>{});
}

/// Every parameter, buffer and mode of a module, with no types left. It points into the module.
template <nn::Module M>
Inventory inventory_of(const M& module, bool describes = false) {
  static_assert(member_kind<M>() != MemberKind::derived,
                "samegrad: a class derived from a module hides its own members; make the base a member instead");
  Inventory out;
  out.describes = describes;
  collect(out, "", module);
  return out;
}

/// The same without its unsaved buffers.
template <nn::Module M>
Inventory saved_tensors_of(const M& module) {
  Inventory out = inventory_of(module);
  std::erase_if(out.tensors, [](const Inventory::Entry& entry) { return !entry.is_saved; });
  return out;
}

}  // namespace samegrad::detail
