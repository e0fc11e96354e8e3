// What a module may hold, decided at compile time.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "samegrad/nn/parameter.hpp"

namespace samegrad {
namespace nn {

/// A class with `SG_MODULE`.
template <class M>
concept Module = requires {
  typename std::remove_cvref_t<M>::SamegradPrinted;
};

}  // namespace nn

namespace detail {

template <class X>
inline constexpr bool is_optional = false;
template <class X>
inline constexpr bool is_optional<std::optional<X>> = true;

template <class X>
inline constexpr bool is_tuple = false;
template <class... X>
inline constexpr bool is_tuple<std::tuple<X...>> = true;
template <class A, class B>
inline constexpr bool is_tuple<std::pair<A, B>> = true;

template <class X>
concept Container = std::is_array_v<X> ||
    (requires(const X& x) { x.begin(); } &&
     (
         requires { typename X::allocator_type; } || requires { std::tuple_size<X>::value; }));

template <class X>
concept Keyed = Container<X> && requires {
  typename X::mapped_type;
};

template <class X>
concept Registered = requires {
  X::samegrad_is_parameter;
};

/// A pointer, smart pointer, span or `reference_wrapper`, unless it is to a function.
template <class X>
concept Refers = (std::is_pointer_v<X> && !std::is_function_v<std::remove_pointer_t<X>>) || requires {
  typename X::element_type;
}
|| requires(const X& x) {
  { x.get() } -> std::same_as<typename X::type&>;
};

template <class X>
concept Listed = nn::Module<X> && requires(const X& x) {
  x.samegrad_members();
};

template <class... X>
Types<std::remove_cvref_t<X>...> element_types(const std::tuple<X...>&);
template <class A, class B>
Types<std::remove_cv_t<A>, std::remove_cv_t<B>> element_types(const std::pair<A, B>&);

/// The types that `X` holds, if it is a module or a container; otherwise none.
template <class X>
auto held_types() {
  if constexpr (Listed<X>) {
    return decltype(element_types(std::declval<const X&>().samegrad_members())){};
  } else if constexpr (nn::Module<X>) {
    return Types<>{};
  } else if constexpr (is_tuple<X>) {
    return decltype(element_types(std::declval<const X&>())){};
  } else if constexpr (Keyed<X>) {
    return Types<typename X::key_type, typename X::mapped_type>{};
  } else if constexpr (std::is_array_v<X>) {
    return Types<std::remove_cv_t<std::remove_extent_t<X>>>{};
  } else if constexpr (is_optional<X> || Container<X>) {
    return Types<std::remove_cv_t<typename X::value_type>>{};
  } else {
    return Types<>{};
  }
}
template <class X>
using HeldTypes = decltype(held_types<X>());

/// In rising order of precedence. Those after `state` are mistakes.
enum class MemberKind : std::uint8_t { plain, state, tensor, pointer, unreflected, derived };

template <class Owner, class Function>
Owner owner_of(Function Owner::*);

template <class X>
constexpr MemberKind member_kind();

template <class... X>
constexpr MemberKind worst_kind(Types<X...> /*members*/) {
  MemberKind worst = MemberKind::plain;
  ((worst = std::max(worst, member_kind<X>())), ...);
  return worst;
}

template <class X>
constexpr MemberKind member_kind() {
  if constexpr (nn::Module<X>) {
    return std::same_as<decltype(owner_of(&X::samegrad_collect)), X> ? MemberKind::state : MemberKind::derived;
  } else if constexpr (Registered<X> || std::same_as<X, nn::Mode>) {
    return MemberKind::state;
  } else if constexpr (HeldTypes<X>::size > 0) {
    return worst_kind(HeldTypes<X>{});
  } else if constexpr (TensorLike<X>) {
    return MemberKind::tensor;
  } else if constexpr (Refers<X>) {
    return MemberKind::pointer;
  } else {
    return std::is_trivially_copyable_v<X> ? MemberKind::plain : MemberKind::unreflected;
  }
}

/// `Reference` is what `std::tie` makes of a member of a const module, so it is const unless the member is a reference.
template <class Reference>
constexpr bool check_member() {
  constexpr MemberKind kind = member_kind<std::remove_cvref_t<Reference>>();
  static_assert(
      kind != MemberKind::tensor,
      "samegrad: a module cannot hold a bare Tensor; use nn::Parameter to train it or nn::Buffer to keep it fixed");
  static_assert(
      kind != MemberKind::pointer,
      "samegrad: a module cannot hold a pointer; hold the value, and tie weights by using one Parameter twice");
  static_assert(kind != MemberKind::unreflected,
                "samegrad: a module cannot hold a type that could hide a tensor; give that type SG_MODULE too");
  static_assert(kind != MemberKind::derived,
                "samegrad: a class derived from a module hides its own members; make the base a member instead");
  static_assert(kind != MemberKind::state || std::is_const_v<std::remove_reference_t<Reference>>,
                "samegrad: a module cannot hold a reference or a mutable layer; hold a plain value");
  return kind <= MemberKind::state;
}

template <class M, class... Members>
constexpr void check_module(const M& /*module*/, const std::tuple<Members...>& /*members*/) {
  if constexpr ((check_member<Members>() && ...)) {
    static_assert(std::is_nothrow_move_constructible_v<M>,
                  "samegrad: a module must move without throwing, or a vector of them would copy its parameters; "
                  "remove its destructor or const members, or default its move constructor");
  }
}

}  // namespace detail
}  // namespace samegrad
