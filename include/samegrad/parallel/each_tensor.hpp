// Applies a function to the tensors inside a model's arguments or results.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad::detail {

/// Whether `X` is a tensor, or a standard container with one somewhere inside.
template <class X>
inline constexpr bool has_tensors = TensorLike<X>;
template <class X>
concept HasTensors = has_tensors<std::remove_cvref_t<X>>;
template <class X>
inline constexpr bool has_tensors<std::vector<X>> = HasTensors<X>;
template <class X>
inline constexpr bool has_tensors<std::optional<X>> = HasTensors<X>;
template <class X, std::size_t n>
inline constexpr bool has_tensors<std::array<X, n>> = HasTensors<X>;
template <class Key, class X>
inline constexpr bool has_tensors<std::map<Key, X>> = HasTensors<X>;
template <class A, class B>
inline constexpr bool has_tensors<std::pair<A, B>> = HasTensors<A> || HasTensors<B>;
template <class... X>
inline constexpr bool has_tensors<std::tuple<X...>> = (HasTensors<X> || ...);

/// Rebuilds a value with `function` of each tensor, visiting them in order: braces, unlike a call, fix that order.
template <class F>
struct EachTensor {
  F function;

  template <class X>
  requires(!HasTensors<X>) const X& operator()(const X& x) const { return x; }
  template <TensorLike X>
  TensorOf<X> operator()(const X& x) const {
    return evaluated(x).defined() ? function(evaluated(x)) : TensorOf<X>();
  }

  template <class X>
  using Result = std::remove_cvref_t<std::invoke_result_t<const EachTensor&, const X&>>;

  template <HasTensors X>
  auto operator()(const std::vector<X>& items) const {
    std::vector<Result<X>> out;
    out.reserve(items.size());
    for (const X& item : items) out.push_back((*this)(item));
    return out;
  }
  template <HasTensors X>
  auto operator()(const std::optional<X>& item) const {
    return item ? std::optional<Result<X>>((*this)(*item)) : std::nullopt;
  }
  template <HasTensors X, std::size_t n>
  auto operator()(const std::array<X, n>& items) const {
    return std::apply([this](const auto&... item) { return std::array<Result<X>, n>{(*this)(item)...}; }, items);
  }
  template <class Key, HasTensors X>
  auto operator()(const std::map<Key, X>& items) const {
    std::map<Key, Result<X>> out;
    for (const auto& [key, item] : items) out.emplace(key, (*this)(item));
    return out;
  }
  template <class A, class B>
  requires HasTensors<std::pair<A, B>>
  auto operator()(const std::pair<A, B>& items) const {
    return std::pair<Result<A>, Result<B>>{(*this)(items.first), (*this)(items.second)};
  }
  template <class... X>
  requires HasTensors<std::tuple<X...>>
  auto operator()(const std::tuple<X...>& items) const {
    return std::apply([this](const auto&... item) { return std::tuple<Result<X>...>{(*this)(item)...}; }, items);
  }
};

template <HasTensors X, class F>
auto each_tensor(const X& x, F function) {
  return EachTensor<F>{std::move(function)}(x);
}

}  // namespace samegrad::detail
