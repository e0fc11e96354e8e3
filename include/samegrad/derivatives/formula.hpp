// Lists the terms of a `Lazy` as the steps of a formula, with constants folded and repeated steps shared.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "samegrad/expr/lazy.hpp"

namespace samegrad::detail {

inline const Shape& shape_of(Lazy::Term& term) {
  if (std::exchange(term.has_shape, true)) return term.shape;
  if (term.function == Function::input) term.shape = array_of(term.tensor).shape;
  for (const Ref<Lazy::Term>& argument : term.arguments) {
    if (argument) term.shape = broadcast_shapes("derivative", term.shape, shape_of(*argument));
  }
  return term.shape;
}

template <class = void>
class Formula {
 public:
  /// Gives the tensor that is to stand for a term, or an undefined one to have it computed inside the formula.
  using Operand = FunctionRef<AnyTensor(Lazy::Term&)>;

  Formula(Lazy::Term& root, Operand operand) { keep_only(list(root, operand)); }

  std::vector<FormulaStep> steps;
  std::vector<AnyTensor> inputs;

 private:
  int list(Lazy::Term& term, Operand operand) {
    for (const auto& [known, number] : listed_) {
      if (known == &term) return number;
    }
    FormulaStep step{term.function, {-1, -1, -1}, term.number, term.user};
    if (const AnyTensor tensor = operand(term); handle_of(tensor)) {
      step = {Function::input, {input_number(tensor), -1, -1}, 0, nullptr};
    } else {
      for (std::size_t k = 0; k < 3 && term.arguments[k]; ++k) step.arguments[k] = list(*term.arguments[k], operand);
    }
    listed_.emplace_back(&term, simplified(step));
    return listed_.back().second;
  }

  int input_number(const AnyTensor& x) {
    const auto is_x = [&](const AnyTensor& other) {
      const Array& a = array_of(x);
      const Array& b = array_of(other);
      return a.storage == b.storage && a.pieces == b.pieces && a.offset == b.offset && a.shape == b.shape &&
             a.strides == b.strides && variable_of(x).node == variable_of(other).node;
    };
    const auto number = static_cast<int>(std::find_if(inputs.begin(), inputs.end(), is_x) - inputs.begin());
    if (number == std::ssize(inputs)) inputs.push_back(x);
    return number;
  }

  const FormulaStep& at(int number) const { return steps[static_cast<std::size_t>(number)]; }

  int shared(const FormulaStep& step) {
    for (int i = 0; i < std::ssize(steps); ++i) {
      if (at(i).function == step.function && at(i).arguments == step.arguments && at(i).user == step.user &&
          bits_as<std::uint64_t>(at(i).number) == bits_as<std::uint64_t>(step.number)) {
        return i;
      }
    }
    steps.push_back(step);
    return static_cast<int>(steps.size()) - 1;
  }

  /// The chain rule starts from 1 and has many zeros, so these few identities remove much of a derivative.
  int simplified(const FormulaStep& step) {
    if (step.function >= Function::user) return shared(step);
    const auto [first, second, third] = step.arguments;
    const auto number = [&](int i) {
      return i >= 0 && at(i).function == Function::constant ? std::optional(at(i).number) : std::nullopt;
    };
    const auto constant = [&](double value) { return shared({Function::constant, {-1, -1, -1}, value, nullptr}); };
    const std::optional<double> a = number(first);
    const std::optional<double> b = number(second);
    switch (step.function) {
      case Function::neg:
        return a ? constant(-*a) : shared(step);
      case Function::add:
        return a && b ? constant(*a + *b) : a == 0 ? second : b == 0 ? first : shared(step);
      case Function::sub:
        return a && b ? constant(*a - *b) : b == 0 ? first : shared(step);
      case Function::guarded:
        if (a == 0 || b == 0) return constant(0);
        [[fallthrough]];
      case Function::mul:
        return a && b ? constant(*a * *b) : a == 1 ? second : b == 1 ? first : shared(step);
      case Function::div:
        return a && b ? constant(*a / *b) : b == 1 ? first : shared(step);
      case Function::eq:
        return a && b ? constant(*a == *b ? 1 : 0) : shared(step);
      case Function::where:
        return a ? (*a != 0 ? second : third) : second == third ? second : shared(step);
      default:
        return shared(step);
    }
  }

  /// Drops the steps and inputs that `result` does not use.
  void keep_only(int result) {
    std::vector<int> kept_as(static_cast<std::size_t>(result) + 1, -1);
    const auto each_argument = [&](FormulaStep& step, const auto& visit) {
      for (int& argument : step.arguments) {
        if (argument >= 0 && step.function != Function::input)
          visit(argument, kept_as[static_cast<std::size_t>(argument)]);
      }
    };
    kept_as.back() = 0;
    for (std::size_t i = kept_as.size(); i-- > 0;) {
      if (kept_as[i] == 0) each_argument(steps[i], [](int& /*argument*/, int& kept) { kept = 0; });
    }
    std::vector<FormulaStep> all = std::exchange(steps, {});
    const std::vector<AnyTensor> given = std::exchange(inputs, {});
    for (std::size_t i = 0; i < kept_as.size(); ++i) {
      if (kept_as[i] < 0) continue;
      each_argument(all[i], [](int& argument, int& kept) { argument = kept; });
      if (all[i].function == Function::input) {
        inputs.push_back(given[static_cast<std::size_t>(all[i].arguments[0])]);
        all[i].arguments[0] = static_cast<int>(inputs.size()) - 1;
      }
      kept_as[i] = static_cast<int>(steps.size());
      steps.push_back(all[i]);
    }
  }

  std::vector<std::pair<const Lazy::Term*, int>> listed_;
};

}  // namespace samegrad::detail
