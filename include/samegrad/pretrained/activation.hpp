// The activation that a configuration names.
#pragma once

#include <cstdint>
#include <string>

#include "samegrad/expr/activations.hpp"
#include "samegrad/io/settings.hpp"

namespace samegrad::detail {

enum class NamedActivation : std::uint8_t { gelu, gelu_tanh, relu };

inline NamedActivation activation_of(const Settings& field, const char* usual) {
  const std::string name = field.string(usual);
  if (name == "gelu") return NamedActivation::gelu;
  if (name == "relu") return NamedActivation::relu;
  if (name != "gelu_new" && name != "gelu_pytorch_tanh" && name != "gelu_fast") field.unsupported();
  return NamedActivation::gelu_tanh;
}

template <class T, class D>
Tensor<T, D> activated(NamedActivation which, const Tensor<T, D>& x) {
  if (which == NamedActivation::gelu) return gelu(x);
  if (which == NamedActivation::relu) return relu(x);
  return gelu_tanh(x);
}

}  // namespace samegrad::detail
