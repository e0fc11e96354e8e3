// Named handles on a module's tensors, as an optimizer takes them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/nn/inventory.hpp"

namespace samegrad {
namespace nn {

/// A range of handles, each with its `state_dict` key. It is what `parameters()` returns, and not a member of a module:
/// for that, use a `std::vector<Parameter>`.
template <class T, class D>
class ParameterList {
 public:
  using value_type = Tensor<T, D>;

  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }
  std::size_t size() const { return tensors_.size(); }
  bool empty() const { return tensors_.empty(); }

  /// Both throw if `i` is out of range.
  const Tensor<T, D>& operator[](std::size_t i) const& { return tensors_[checked(i)]; }
  const std::string& name(std::size_t i) const& { return names_[checked(i)]; }
  // A reference into a temporary list would dangle.
  const Tensor<T, D> operator[](std::size_t i) const&& { return tensors_[checked(i)]; }
  std::string name(std::size_t i) const&& { return names_[checked(i)]; }

  /// For `for (auto [name, tensor] : ...)`.
  std::vector<std::pair<std::string, Tensor<T, D>>> named() const {
    std::vector<std::pair<std::string, Tensor<T, D>>> pairs;
    pairs.reserve(size());
    for (std::size_t i = 0; i < size(); ++i) pairs.emplace_back(names_[i], tensors_[i]);
    return pairs;
  }

  /// Those for which `keep(name)`, or `keep(name, tensor)`, is true.
  template <class Predicate>
  ParameterList filter(Predicate keep) const {
    ParameterList kept;
    for (std::size_t i = 0; i < size(); ++i) {
      if constexpr (std::is_invocable_v<Predicate, const std::string&>) {
        if (keep(names_[i])) kept.push_back(names_[i], tensors_[i]);
      } else {
        if (keep(names_[i], tensors_[i])) kept.push_back(names_[i], tensors_[i]);
      }
    }
    return kept;
  }

  void push_back(std::string key, Tensor<T, D> tensor) {
    names_.push_back(std::move(key));
    tensors_.push_back(std::move(tensor));
  }

  /// Adds those of another module, with `prefix` before their names.
  void append(const std::string& prefix, const ParameterList& other) {
    for (std::size_t i = 0, count = other.size(); i < count; ++i)
      push_back(prefix + other.names_[i], other.tensors_[i]);
  }

 private:
  std::size_t checked(std::size_t i) const {
    if (i >= size()) detail::fail("ParameterList", "index ", i, " is out of range for ", size(), " tensors");
    return i;
  }

  std::vector<std::string> names_;
  std::vector<Tensor<T, D>> tensors_;
};

}  // namespace nn

namespace detail {

/// Each parameter once, or each floating buffer.
template <class T, class D>
SG_DETAIL_OUTLINE nn::ParameterList<T, D> list_of(std::type_identity<Tensor<T, D>> /*type*/, const Inventory& inventory,
                                                  bool parameters) {
  nn::ParameterList<T, D> list;
  std::vector<const Variable*> seen;  // sorted
  for (const auto& [name, variable, is_parameter, is_saved] : inventory.tensors) {
    const Kind& kind = *variable->array.kind;
    const auto place = std::lower_bound(seen.begin(), seen.end(), variable, std::less<>{});
    if (is_parameter != parameters || !is_floating(kind.dtype) || (place != seen.end() && *place == variable)) continue;
    if (kind.dtype != dtype_of<T> || kind.on->id != Runtime<D>::id) {
      fail(parameters ? "parameters" : "buffers", "\"", name, "\" is ", kind.dtype, " on ", kind.on->name,
           " in a module of ", dtype_of<T>, " on ", D::name, "; ask each part for its own");
    }
    seen.insert(place, variable);
    list.push_back(name, Tensor<T, D>(AnyTensor(Ref<Variable>::share(variable))));
  }
  return list;
}

}  // namespace detail
}  // namespace samegrad
