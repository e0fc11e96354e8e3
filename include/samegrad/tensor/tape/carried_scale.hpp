// The loss scale that a gradient still carries.
#pragma once

#include "samegrad/core/ref.hpp"

namespace samegrad::detail {

struct CarriedScale {
  Ref<Counted> tag;    // a `LossScale`, or null
  bool mixed = false;  // passes with different ones have added to the gradient

  void add_term(const Ref<Counted>& of_term, bool is_first) {
    if (is_first) tag = of_term;
    mixed = mixed || tag != of_term;
  }
};

}  // namespace samegrad::detail
