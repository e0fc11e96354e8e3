// Elementwise kernels on the CPU: `map` (see `core/elementwise.hpp`) and `for_each`.
#pragma once

#include <algorithm>
#include <span>

#include "samegrad/backend/cpu/sweep.hpp"
#include "samegrad/backend/cpu/threads.hpp"

namespace samegrad::detail {
namespace cpu {

/// Elements that make another thread worth waking.
inline constexpr Index elementwise_grain = 16384;

SG_DETAIL_COMPILED void run_map(const BlockKernel& kernel, const Shape& shape, std::span<Strided> operands) {
  const Index total = shape.numel();
  if (total == 0) return;
  const Shape merged = coalesce(shape, leading_order(shape, operands), operands);
  constexpr Index task = 1024;
  parallel_for(ceil_div(total, task), elementwise_grain / task, [&](Index begin, Index end) {
    Sweep(kernel, merged, operands).run(begin * task, std::min(end * task, total));
  });
}

template <class F>
struct RunEach {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const F* functor, Index begin, Index end) {
    const F local = *functor;
    for (Index i = begin; i < end; ++i) local(i);
  }
};

}  // namespace cpu

template <class F>
void map(Exec<Cpu> /*on*/, const F& functor, const Shape& shape, std::span<Strided> operands) {
  cpu::run_map(cpu::block_kernel(functor), shape, operands);
}

template <class F>
void for_each(Exec<Cpu> /*on*/, Index count, const F& functor, Index cost = 4) {
  cpu::parallel_for(count, ceil_div(cpu::elementwise_grain, std::max<Index>(cost, 1)),
                    [&](Index begin, Index end) { cpu::run_best<cpu::RunEach<F>, false>(&functor, begin, end); });
}

}  // namespace samegrad::detail
