// Runs a `Lazy` as one kernel, and records it as an operation whose derivative is another such.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "samegrad/backend/portable/formula.hpp"
#include "samegrad/derivatives/formula.hpp"
#include "samegrad/derivatives/functions.hpp"

namespace samegrad::detail {

/// Between a 16-bit dtype and float.
struct Rounding : Op {
  static Array to(const Kind* kind, const Array& a) {
    return a.kind->wide != nullptr && kind->wide == nullptr ? widened_array(a) : narrowed_to(kind, a);
  }

  Array apply(const Array& x, const Form& result, const Array& /*saved*/) const { return to(result.kind, x); }
  Array transpose(const Array& g, const Form& input, const Array& /*saved*/) const { return to(input.kind, g); }
};

/// `D` is the kind of device, besides the CPU, whose kernels it has.
template <class D>
class Evaluator {
 public:
  /// It computes on the device of `form`, in its dtype, or in float if that has 16 bits.
  explicit Evaluator(const Form& form)
      : kind_(form.kind->wide != nullptr ? form.kind->wide : form.kind), device_(form.device) {
    if (kind_->on->is_host || !Runtime<D>::is_host) return;
    fail("create_graph", "part of the graph is on ", form.device_name(),
         ", and neither its outputs nor its inputs are; ", "move the output there, as in loss.to(device)");
  }

  /// The result has at least the shape `least`, by broadcasting.
  AnyTensor operator()(const Lazy& x, const Shape& least = {}) const {
    const AnyTensor value = value_of(x.term());
    const Shape shape = broadcast_shapes(name, array_of(value).shape, least);
    return shape == array_of(value).shape ? value : views::expand(value, shape);
  }

  /// `x`, in a floating dtype of this precision.
  static AnyTensor rounded(const AnyTensor& x, const Kind* kind) {
    if (array_of(x).kind->dtype == kind->dtype) return x;
    return record(Rounding{{"cast"}}, Rounding::to(kind, array_of(x)), {x});
  }

 private:
  static constexpr const char* name = "derivative";

  /// Saves its inputs.
  struct Evaluation : Op {
    static constexpr Node::Reach reach = Node::Reach::elementwise;
    std::vector<FormulaStep> steps;

    void describe(Attributes& out) const {
      for (const FormulaStep& step : steps)
        out.add("step", {static_cast<int>(step.function), step.arguments[0], step.arguments[1], step.arguments[2]});
    }
    void backward(Backward& pass) const {
      const Evaluator evaluate(pass.node().form);
      const auto saved = [&](std::size_t i) { return AnyTensor(pass.saved(i)); };
      const std::vector<Lazy> all = gradients(pass, AnyTensor(pass.grad()), saved);
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (pass.needs(i)) pass.send(i, array_of(evaluate(all[i], pass.form(i).shape)));
      }
    }
    void vjp(Vjp& pass) const {
      const std::vector<Lazy> all = gradients(pass, pass.grad(), [&](std::size_t i) { return pass.input(i, i); });
      for (std::size_t i = 0; i < all.size(); ++i) pass.send(i, all[i]);
    }

    std::vector<Lazy> gradients(const Walk& pass, const Lazy& g, FunctionRef<AnyTensor(std::size_t)> input) const {
      std::vector<Lazy> inputs;
      for (std::size_t i = 0; i < pass.node().edges.size(); ++i) inputs.emplace_back(input(i));
      return Differentiation<>::gradients(steps, inputs, g, [&](std::size_t i) { return pass.needs(i); });
    }
  };

  /// Calls `function` with null pointers to the dtype and the kind of device.
  template <class F>
  auto typed(const F& function) const {
    const auto on = [&](auto* device) {
      return kind_->dtype == Dtype::float64 ? function(static_cast<double*>(nullptr), device)
                                            : function(static_cast<float*>(nullptr), device);
    };
    return kind_->on->is_host ? on(static_cast<Cpu*>(nullptr)) : on(static_cast<D*>(nullptr));
  }

  AnyTensor constant(double number) const {
    return typed([&]<class W, class E>(W*, E*) {
      return AnyTensor(filled<E>(new_array(kind_, device_, {}), static_cast<W>(number)));
    });
  }

  /// Masks, and statistics in double, have no gradients.
  AnyTensor in_own_dtype(const AnyTensor& x) const {
    const Array& a = array_of(x);
    if (a.kind->dtype == kind_->dtype || a.kind->wide != nullptr) return rounded(x, kind_);
    return typed([&]<class W, class E>(W*, E*) {
      return AnyTensor(a.kind->dtype == Dtype::boolean ? converted<W, bool, E>(a) : converted<W, double, E>(a));
    });
  }

  AnyTensor value_of(Lazy::Term& root) const {
    if (handle_of(root.tensor)) return root.tensor = in_own_dtype(root.tensor);
    if (root.function == Function::constant) return constant(root.number);
    const Shape shape = shape_of(root);
    const bool is_users = root.function == Function::user;
    const auto operand = [&](Lazy::Term& term) {
      if (&term == &root || (term.function == Function::constant && !is_users)) return AnyTensor();
      // What is broadcast would be computed again for each copy.
      const bool apart = is_users || term.function >= Function::user || shape_of(term).numel() < shape.numel();
      return apart || handle_of(term.tensor) ? value_of(term) : AnyTensor();
    };
    Formula<> formula(root, operand);
    if (std::ssize(formula.steps) > most_formula_steps || std::ssize(formula.inputs) > max_fused) {
      for (const Ref<Lazy::Term>& argument : root.arguments) {
        if (argument && argument->function != Function::constant) value_of(*argument);
      }
      formula = Formula<>(root, operand);
    }
    const AnyTensor value = run(std::move(formula));
    return root.tensor = array_of(value).shape == shape ? value : views::expand(value, shape);
  }

  AnyTensor run(Formula<> formula) const {
    const FormulaStep last = formula.steps.back();
    if (last.function == Function::input) return formula.inputs[0];
    if (last.function == Function::constant) return constant(last.number);
    if (formula.inputs.empty()) formula.inputs.push_back(constant(0));  // it says where to compute

    Shape shape;
    std::vector<const Array*> arrays;
    std::vector<Borrowed<Array>> saved;
    for (const AnyTensor& x : formula.inputs) {
      arrays.push_back(&array_of(x));
      saved.emplace_back(array_of(x));
      shape = broadcast_shapes(name, shape, array_of(x).shape);
    }
    const auto kernel = [&](int device, const Shape& part, std::span<Strided> operands) {
      if (last.function == Function::user) return run_users(formula.steps, device, part, operands);
      typed([&]<class W, class E>(W*, E*) {
        run_formula<W>(Exec<E>{device}, AllFunctions{}, formula.steps, part, operands);
      });
    };
    const Array result = map_elements(name, kind_, shape, arrays, kernel);
    const std::vector<Borrowed<AnyTensor>> inputs(formula.inputs.begin(), formula.inputs.end());
    return record(Evaluation{{name}, std::move(formula.steps)}, result, inputs, saved);
  }

  static void run_users(std::span<const FormulaStep> steps, int device, const Shape& shape, std::span<Strided> given) {
    const FormulaStep& call = steps.back();
    std::array<Strided, 4> operands{given[0]};
    for (std::size_t k = 0; k < 3; ++k) {
      const FormulaStep& input = steps[static_cast<std::size_t>(std::max(call.arguments[k], 0))];
      operands[1 + k] = given[1 + static_cast<std::size_t>(input.arguments[0])];
    }
    call.user->run(static_cast<int>(call.number), device, shape, operands);
  }

  const Kind* kind_;
  int device_;
};

}  // namespace samegrad::detail
