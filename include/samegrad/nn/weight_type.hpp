// Finds the type of a module's tensors from the types of its members.
#pragma once

#include <concepts>
#include <type_traits>

#include "samegrad/nn/members.hpp"

namespace samegrad::detail {

// The tensor type of a module's parameters, or of its floating buffers, is `void` if it has none, and `Conflict` if
// they have several.

struct Conflict {};

template <class A, class B>
using Agreed =
    std::conditional_t<std::is_void_v<A> || std::same_as<A, B>, B, std::conditional_t<std::is_void_v<B>, A, Conflict>>;

template <class... X>
struct AllAgreed : std::type_identity<void> {};
template <class First, class... Rest>
struct AllAgreed<First, Rest...> : std::type_identity<Agreed<First, typename AllAgreed<Rest...>::type>> {};

/// What a `Layer<P, D>` would train.
template <class X>
struct DeclaredWeights : std::type_identity<void> {};
template <template <class, class> class Layer, class P, samegrad::Device D>
requires Floating<Weight<P>>
struct DeclaredWeights<Layer<P, D>> : std::type_identity<Tensor<Weight<P>, D>> {
};
template <template <class, class, int> class Layer, class P, samegrad::Device D, int dimensions>
requires Floating<Weight<P>>
struct DeclaredWeights<Layer<P, D, dimensions>> : std::type_identity<Tensor<Weight<P>, D>> {
};

// `Outer` lists the modules around `X`, since one may hold a vector of itself.
template <bool parameters, class X, class... Outer>
auto find_weights() {
  if constexpr ((std::same_as<X, Outer> || ...)) {
    return std::type_identity<void>{};
  } else if constexpr (Registered<X>) {
    return std::type_identity<
        std::conditional_t<X::samegrad_is_parameter == parameters, typename DeclaredWeights<X>::type, void>>{};
  } else if constexpr (nn::Module<X> && !Listed<X>) {
    return DeclaredWeights<X>{};
  } else {
    return []<class... Held>(Types<Held...>) {
      return AllAgreed<typename decltype(find_weights<parameters, Held, X, Outer...>())::type...>{};
    }(HeldTypes<X>{});
  }
}

template <bool parameters, class M, class Found = typename decltype(find_weights<parameters, M>())::type>
using WeightsOf = std::conditional_t<std::is_void_v<Found>, typename DeclaredWeights<M>::type, Found>;

}  // namespace samegrad::detail
