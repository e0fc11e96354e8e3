// `run_formula` on the CPU: each step is a loop over a block, and the values between steps stay in the first-level
// cache.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "samegrad/backend/cpu/map.hpp"
#include "samegrad/core/formula.hpp"

namespace samegrad::detail {
namespace cpu {

template <class F, class W>
struct RunStep {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(W* out, const W* a, const W* b, const W* c, Index count) {
    using V = Lanes<W, Bytes>;
    for (Index i = 0; i < count; i += lanes_in<W, Bytes>) {
      store(out + i, F::value(load<V>(a + i), load<V>(b + i), load<V>(c + i)));
    }
  }
};

template <class W>
struct FillStep {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(W* out, W number, Index count) {
    for (Index i = 0; i < count; i += lanes_in<W, Bytes>) store(out + i, splat<Lanes<W, Bytes>>(number));
  }
};

template <class W, class... F>
void run_steps(const void* erased, void* const* blocks, Index count) {
  static constexpr void (*loops[])(W*, const W*, const W*, const W*, Index) = {
      &run_best<RunStep<F, W>, true, W*, const W*, const W*, const W*, Index>...};
  const auto steps = *static_cast<const std::span<const FormulaStep>*>(erased);
  constexpr Index line = lanes_in<W, logical_bytes>;
  constexpr Index room = 2 * most_formula_steps * line;
  alignas(64) W registers[room];
  const Index width = std::min(room / std::ssize(steps) / line, 16 * Index{1}) * line;
  const W* values[most_formula_steps];
  for (Index first = 0; first < count; first += width) {
    const Index length = std::min(width, count - first);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const auto& [function, arguments, number, user] = steps[i];
      if (function == Function::input) {
        values[i] = static_cast<const W*>(blocks[1 + arguments[0]]) + first;
        continue;
      }
      W* const out =
          i + 1 == steps.size() ? static_cast<W*>(blocks[0]) + first : registers + static_cast<Index>(i) * width;
      values[i] = out;
      if (function != Function::constant) {
        const auto argument = [&, given = arguments](std::size_t k) { return values[given[given[k] < 0 ? 0 : k]]; };
        loops[static_cast<int>(function)](out, argument(0), argument(1), argument(2), length);
      } else if (first == 0) {
        run_best<FillStep<W>>(out, static_cast<W>(number), length);
      }
    }
  }
}

}  // namespace cpu

template <class W, class... F>
void run_formula(Exec<Cpu> /*on*/, Types<F...> /*functions*/, std::span<const FormulaStep> steps, const Shape& shape,
                 std::span<Strided> operands) {
  cpu::Format formats[max_operands];
  std::fill_n(formats, operands.size(), cpu::Format{sizeof(W), nullptr});
  cpu::run_map({&cpu::run_steps<W, F...>, &steps, sizeof(W), cpu::lanes_in<W, cpu::logical_bytes>, 1, formats}, shape,
               operands);
}

}  // namespace samegrad::detail
