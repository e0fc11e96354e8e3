// Differentiates a formula: the table of scalar functions, read with `Lazy` in place of numbers.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "samegrad/core/type_name.hpp"
#include "samegrad/expr/activations.hpp"
#include "samegrad/expr/functions.hpp"
#include "samegrad/ops/losses.hpp"
#include "samegrad/ops/reduce_statistics.hpp"

namespace samegrad::detail {

template <class Ignored, class... F>
using TypesAfter = Types<F...>;

#define SG_DETAIL_NEXT_FUNCTION(name) , fn::name##_fn
using AllFunctions = TypesAfter<void SG_DETAIL_EACH_FUNCTION(SG_DETAIL_NEXT_FUNCTION)>;
#undef SG_DETAIL_NEXT_FUNCTION

inline bool is_zero(const Lazy& x) { return x.term().function == Function::constant && x.term().number == 0; }

/// As `chain` does, this gives zero for a gradient of zero. It is still a product, so its derivative by the gradient is
/// the slope there too.
template <class F, int k>
Lazy chained(const Lazy& g, const Lazy& y, const Lazy& a, const Lazy& b, const Lazy& c) {
  if constexpr (F::slopes[k].scales) {
    return guarded(g, F::template gradient<k>(Lazy(1), y, a, b, c));
  } else {
    return F::template gradient<k>(g, y, a, b, c);
  }
}

template <class F>
SG_DETAIL_COLD Lazy gradient_rule(int k, const Lazy& g, const Lazy& y, const Lazy& a, const Lazy& b, const Lazy& c) {
  if (k == 0) return chained<F, 0>(g, y, a, b, c);
  return k == 1 ? chained<F, 1>(g, y, a, b, c) : chained<F, 2>(g, y, a, b, c);
}

template <class Functions = AllFunctions>
struct Differentiation;

template <class... F>
struct Differentiation<Types<F...>> {
  static Lazy gradient(Function function, int k, const Lazy& g, const Lazy& y, const Lazy& a, const Lazy& b,
                       const Lazy& c) {
    static constexpr std::array rules{&gradient_rule<F>...};
    return rules[static_cast<std::size_t>(function)](k, g, y, a, b, c);
  }

  /// The gradient of each input that is `wanted`, before it is summed to that input's shape; zero for the others.
  static std::vector<Lazy> gradients(std::span<const FormulaStep> steps, const std::vector<Lazy>& inputs, const Lazy& g,
                                     FunctionRef<bool(std::size_t)> wanted) {
    const Lazy zero;
    std::vector<Value> values(steps.size(), {zero, zero, false});
    const auto argument = [&](const FormulaStep& step, std::size_t k) {
      return step.arguments[k] < 0 ? nullptr : &values[static_cast<std::size_t>(step.arguments[k])];
    };
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const FormulaStep& step = steps[i];
      if (step.function == Function::input) {
        const auto number = static_cast<std::size_t>(step.arguments[0]);
        values[i] = {inputs[number], zero, wanted(number)};
      } else if (step.function == Function::constant) {
        values[i].value = step.number;
      } else {
        const auto value = [&](std::size_t k) { return argument(step, k) ? &argument(step, k)->value : nullptr; };
        values[i].value = Lazy::call(step.function, *value(0), value(1), value(2));
        values[i].value.term().number = step.number;
        values[i].value.term().user = step.user;
        for (std::size_t k = 0; k < 3; ++k) values[i].wanted |= argument(step, k) && argument(step, k)->wanted;
      }
    }

    std::vector<Lazy> out(inputs.size(), zero);
    values.back().gradient = g;
    for (std::size_t i = steps.size(); i-- > 0;) {
      const FormulaStep& step = steps[i];
      const auto& [y, dy, is_wanted] = values[i];
      if (!is_wanted || is_zero(dy)) continue;
      if (step.function == Function::input) {
        add(out[static_cast<std::size_t>(step.arguments[0])], dy);
        continue;
      }
      const auto value = [&](std::size_t k) -> const Lazy& {
        return argument(step, k) ? argument(step, k)->value : zero;
      };
      for (std::size_t k = 0; k < 3; ++k) {
        if (!argument(step, k) || !argument(step, k)->wanted) continue;
        add(argument(step, k)->gradient,
            step.function == Function::user
                ? guarded(dy, user_slope(y.term(), k))
                : gradient(step.function, static_cast<int>(k), dy, y, value(0), value(1), value(2)));
      }
    }
    return out;
  }

 private:
  struct Value {
    Lazy value;
    Lazy gradient;
    bool wanted;
  };

  static void add(Lazy& total, const Lazy& term) {
    if (!is_zero(term)) total = is_zero(total) ? term : total + term;
  }

  static Lazy user_slope(const Lazy::Term& call, std::size_t k) {
    if (call.number >= 0) {
      fail("elementwise", class_name(call.user->signature()), " has no second derivative; in a function of one ",
           "argument, name the struct of its derivative, as in `using Derivative = Slope;`");
    }
    Lazy slope;
    slope.term().function = Function::user;
    slope.term().arguments = call.arguments;
    slope.term().user = call.user->derivative != nullptr ? call.user->derivative : call.user;
    slope.term().number = call.user->derivative != nullptr ? -1 : static_cast<double>(k);
    return slope;
  }
};

}  // namespace samegrad::detail
