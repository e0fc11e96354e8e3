// What a tensor handle points to, and the handle with its types erased.
#pragma once

#include <utility>

#include "samegrad/autograd/grad_mode.hpp"
#include "samegrad/autograd/node.hpp"
#include "samegrad/tensor/array/stand_in.hpp"

namespace samegrad::detail {

class Leaf;

struct Variable final : Counted {
  explicit Variable(Array value, Ref<Node> source = {}) : array(std::move(value)), node(std::move(source)) {
    for (const Array& part : array.parts()) is_stand_in = is_stand_in || part.storage->stand_in;
  }
  ~Variable() override {
    if (owns_leaf) node->disown();
  }

  Array array;
  Ref<Node> node;  // the operation that made it, its `Leaf`, or null
  bool is_stand_in = false;
  bool owns_leaf = false;  // the others that have its node were made by a derivative rule

  bool requires_grad() const { return node && node->active; }
};

/// The base of every `Tensor`. Only the free functions below look inside, so that users see nothing of it.
class AnyTensor {
 public:
  /// How a module's `Parameter` or `Buffer` takes a new value, even through a reference to a plain `Tensor`.
  using Replace = void (*)(AnyTensor& state, const AnyTensor& value, bool expiring);

  AnyTensor() = default;
  AnyTensor(const AnyTensor& other) : variable_(other.variable_) {}
  AnyTensor(AnyTensor&& other) noexcept : variable_(std::move(other.variable_)) {}
  ~AnyTensor() = default;
  AnyTensor& operator=(const AnyTensor& other) {  // NOLINT(bugprone-unhandled-self-assignment): both ways allow it
    if (replace_ == nullptr) {
      variable_ = other.variable_;
    } else {
      replace_(*this, other, false);
    }
    return *this;
  }
  AnyTensor& operator=(AnyTensor&& other) {  // NOLINT(performance-noexcept-move-constructor): replacing may copy
    if (replace_ == nullptr) {
      variable_ = std::move(other.variable_);
    } else {
      replace_(*this, other, true);
    }
    return *this;
  }

  explicit AnyTensor(Ref<Variable> variable) : variable_(std::move(variable)) {}
  SG_DETAIL_COMPILED explicit AnyTensor(Array value, Ref<Node> node = {})
      : variable_(make_ref<Variable>(std::move(value), std::move(node))) {}

  /// Null for an undefined tensor.
  friend const Ref<Variable>& handle_of(const AnyTensor& x) { return x.variable_; }

  friend void rebind(AnyTensor& x, AnyTensor value) noexcept { x.variable_ = std::move(value.variable_); }
  friend void replace_by(AnyTensor& x, Replace replace) noexcept { x.replace_ = replace; }

 private:
  Ref<Variable> variable_;
  Replace replace_ = nullptr;
};

inline Variable& variable_of(const AnyTensor& x) {
  if (!handle_of(x)) fail("tensor", "this tensor is undefined: it was default-constructed or moved from");
  return *handle_of(x);
}

/// For reading or writing its elements.
inline const Array& array_of(const AnyTensor& x) {
  const Variable& variable = variable_of(x);
  if (variable.is_stand_in) check_not_stale(variable.array);
  return variable.array;
}

inline const Array& no_array() {
  static const Array none;
  return none;
}

/// For an optional argument, such as a bias.
inline const Array& array_or_none(const AnyTensor& x) { return handle_of(x) ? array_of(x) : no_array(); }

/// Whether an operation on `x` would now be recorded.
SG_DETAIL_COMPILED bool tracks(const AnyTensor& x) {
  return handle_of(x) && handle_of(x)->requires_grad() && grad_mode();
}

}  // namespace samegrad::detail
