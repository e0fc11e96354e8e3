// `run_formula` for any back end: one `map` for each step.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "samegrad/core/elementwise.hpp"
#include "samegrad/core/formula.hpp"
#include "samegrad/core/storage.hpp"

namespace samegrad::detail {

/// Any of the functions, of inputs or of numbers. All threads take the same branch.
template <class W, class... F>
struct AnyFunction {
  using Compute = W;
  using Inputs = Types<W, W, W>;
  using Outputs = Types<W>;
  static constexpr bool simd = false;

  Function function;
  bool is_number[3];
  W numbers[3];

  SG_HOST_DEVICE void operator()(const W* in, W* out) const {
    out[0] =
        value(is_number[0] ? numbers[0] : in[0], is_number[1] ? numbers[1] : in[1], is_number[2] ? numbers[2] : in[2]);
  }

  // Not inlined, or a kernel would hold every function once for each element of a packet.
  SG_HOST_DEVICE SG_DETAIL_OUTLINE W value(W a, W b, W c) const {
    W result = 0;
    (void)((function == F::id && (result = F::value(a, b, c), true)) || ...);
    return result;
  }
};

template <class W, class D, class... F>
void run_formula(Exec<D> on, Types<F...> /*functions*/, std::span<const FormulaStep> steps, const Shape& shape,
                 std::span<Strided> operands) {
  std::vector<std::size_t> last_use(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const int argument : steps[i].arguments) {
      if (argument >= 0 && steps[i].function != Function::input) last_use[static_cast<std::size_t>(argument)] = i;
    }
  }
  const Strided absent{nullptr, repeated(shape.rank(), 0)};
  std::vector<Strided> values(steps.size(), absent);
  std::vector<Ref<Storage>> memory(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const FormulaStep& step = steps[i];
    if (step.function == Function::input) values[i] = operands[static_cast<std::size_t>(step.arguments[0]) + 1];
    if (step.function == Function::input || step.function == Function::constant) continue;
    values[i] = operands[0];
    if (i + 1 < steps.size()) {
      memory[i] = Runtime<D>::allocate(on.device, static_cast<std::size_t>(shape.numel()) * sizeof(W));
      values[i].data = memory[i]->data();
    }
    AnyFunction<W, F...> functor{step.function, {}, {}};
    std::array call{values[i], absent, absent, absent};
    for (std::size_t k = 0; k < 3 && step.arguments[k] >= 0; ++k) {
      const auto argument = static_cast<std::size_t>(step.arguments[k]);
      call[1 + k] = values[argument];
      functor.is_number[k] = steps[argument].function == Function::constant;
      functor.numbers[k] = static_cast<W>(steps[argument].number);
    }
    map(on, functor, shape, call);
    for (std::size_t j = 0; j < i; ++j) {
      if (last_use[j] == i) memory[j] = {};
    }
  }
}

}  // namespace samegrad::detail
