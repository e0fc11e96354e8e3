// What a tensor handle points to, and the handle with its types erased.
#pragma once

#include <utility>

#include "samegrad/autograd/grad_mode.hpp"
#include "samegrad/autograd/node.hpp"

namespace samegrad::detail {

class Leaf;

struct Variable final : Counted {
  explicit Variable(Array value, Ref<Node> source = {}) : array(std::move(value)), node(std::move(source)) {}

  Array array;
  Ref<Node> node;  // the operation that made it, its `Leaf`, or null

  bool requires_grad() const { return node && node->active; }
};

/// The base of every `Tensor`. Only the free functions below look inside, so that users see nothing of it.
class AnyTensor {
 public:
  AnyTensor() = default;
  explicit AnyTensor(Ref<Variable> variable) : variable_(std::move(variable)) {}
  SG_DETAIL_OUTLINE explicit AnyTensor(Array value, Ref<Node> node = {})
      : variable_(make_ref<Variable>(std::move(value), std::move(node))) {}

  /// Null for an undefined tensor.
  friend const Ref<Variable>& handle_of(const AnyTensor& x) { return x.variable_; }

 private:
  Ref<Variable> variable_;
};

inline Variable& variable_of(const AnyTensor& x) {
  if (!handle_of(x)) fail("tensor", "this tensor is undefined: it was default-constructed or moved from");
  return *handle_of(x);
}

inline const Array& array_of(const AnyTensor& x) { return variable_of(x).array; }

inline const Array& no_array() {
  static const Array none;
  return none;
}

/// For an optional argument, such as a bias.
inline const Array& array_or_none(const AnyTensor& x) { return handle_of(x) ? handle_of(x)->array : no_array(); }

/// Whether an operation on `x` would now be recorded.
SG_DETAIL_OUTLINE inline bool tracks(const AnyTensor& x) {
  return handle_of(x) && handle_of(x)->requires_grad() && grad_mode();
}

}  // namespace samegrad::detail
