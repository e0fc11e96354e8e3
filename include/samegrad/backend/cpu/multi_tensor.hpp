// One pass over many tensors on the CPU (see `core/multi_tensor.hpp`).
//
// Each tensor is cut into chunks by its size alone, and the threads share out the chunks of all tensors at once. The
// only code made for each functor is `run_vectors`. Operands of another dtype, and the few elements at a tensor's end,
// reach it through buffers, so every element goes through the same instructions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "samegrad/backend/cpu/flush.hpp"
#include "samegrad/backend/cpu/math.hpp"
#include "samegrad/backend/cpu/sweep.hpp"
#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/core/multi_tensor.hpp"

namespace samegrad::detail {
namespace cpu {

inline constexpr Index task_chunk = 8192;

struct TaskOperand {
  Format load;
  Format store;
  bool written;
};

struct TaskKernel {
  /// Takes whole vectors, or fewer elements than one in buffers that are padded. Returns false if the body skips.
  bool (*run)(const void* functor, const void* slot, void* const* data, Index count, double* totals);
  const void* functor;
  std::span<const TaskOperand> operands;
  Index item;
  Index lanes;
  bool converts;
};

template <class F, std::size_t k, class V>
SG_DETAIL_INLINE V load_operand(const std::byte* data, std::size_t offset) {
  return (F::optional >> k & 1U) != 0 && data == nullptr ? V{} : load<V>(data + offset);
}

template <class F, std::size_t k, class V>
SG_DETAIL_INLINE void store_operand(std::byte* data, std::size_t offset, V value) {
  if ((F::written >> k & 1U) != 0 && ((F::optional >> k & 1U) == 0 || data != nullptr)) store(data + offset, value);
}

inline namespace SG_DETAIL_NATIVE {

template <class F, std::size_t... k>
SG_DETAIL_OUTLINE bool run_vectors(const void* erased, const void* slot, void* const* operands, Index count,
                                   [[maybe_unused]] double* totals) {
  using C = typename F::Compute;
  using V = std::conditional_t<F::simd, Lanes<C>, C>;
  const F& functor = *static_cast<const F*>(erased);
  // Local copies, so that the compiler knows that stores cannot change them.
  const auto body = functor.body(slot);
  if (body.skips()) return false;
  std::byte* const data[] = {static_cast<std::byte*>(operands[k])...};
  V partial[max_task_totals]{};
  for (std::size_t offset = 0; offset < static_cast<std::size_t>(count) * sizeof(C); offset += sizeof(V)) {
    V values[] = {load_operand<F, k, V>(data[k], offset)...};
    body(values, partial);
    (store_operand<F, k>(data[k], offset, values[k]), ...);
  }
  if constexpr (F::totals > 0) {
    constexpr Index width = F::simd ? sizeof(Lanes<C>) / sizeof(C) : 1;
    for (int j = 0; j < F::totals; ++j) {
      C lanes[width];
      store(lanes, partial[j]);
      for (Index i = 0; i < std::min(count, width); ++i) totals[j] = functor.combine(totals[j], lanes[i]);
    }
  }
  return true;
}

template <class F, class... T, std::size_t... k>
TaskKernel task_kernel(const F& functor, Types<T...> /*operands*/, std::index_sequence<k...>) {
  using C = typename F::Compute;
  static_assert(sizeof...(T) <= max_task_operands && F::totals <= max_task_totals);
  static constexpr TaskOperand operands[] = {{format<T, C, T>(), format<T, T, C>(), (F::written >> k & 1U) != 0}...};
  constexpr bool converts = !(std::same_as<T, C> && ...);
  return {&run_vectors<F, k...>, &functor, operands, sizeof(C), F::simd ? native_lanes<C> : 1, converts};
}

}  // namespace SG_DETAIL_NATIVE

/// Runs the kernel on the elements [begin, end) of one task.
SG_DETAIL_COMPILED void run_chunk(const TaskKernel& kernel, const void* slot, void* const* data, Index begin, Index end,
                                  double* totals) {
  constexpr Index buffer_bytes = 4096;
  constexpr Index most_terms = 64;  // that a lane adds up before its total goes on in double
  alignas(64) std::byte buffers[max_task_operands][buffer_bytes];
  void* stored[max_task_operands];
  void* blocks[max_task_operands];
  const auto move = [](const Format& format, void* to, const void* from, Index count) {
    if (format.convert != nullptr) return format.convert(to, from, count);
    std::memcpy(to, from, static_cast<std::size_t>(count * format.item));
  };
  for (Index count = 0; begin < end; begin += count) {
    count = kernel.converts ? std::min(end - begin, buffer_bytes / kernel.item) : end - begin;
    if (totals != nullptr) count = std::min(count, most_terms * kernel.lanes);
    const bool ragged = count < kernel.lanes;
    if (!ragged) count &= -kernel.lanes;
    for (std::size_t k = 0; k < kernel.operands.size(); ++k) {
      const Format& format = kernel.operands[k].load;
      blocks[k] = stored[k] = data[k] == nullptr ? nullptr : static_cast<std::byte*>(data[k]) + begin * format.item;
      if (data[k] == nullptr || (!ragged && format.convert == nullptr)) continue;
      blocks[k] = buffers[k];
      if (ragged) std::memset(blocks[k], 0, static_cast<std::size_t>(kernel.lanes * kernel.item));
      move(format, blocks[k], stored[k], count);
    }
    if (!kernel.run(kernel.functor, slot, blocks, count, totals)) return;
    for (std::size_t k = 0; k < kernel.operands.size(); ++k) {
      const TaskOperand& operand = kernel.operands[k];
      if (operand.written && blocks[k] != stored[k]) move(operand.store, stored[k], blocks[k], count);
    }
  }
}

/// Leaves each chunk's totals in `partials`, unless that is null.
template <int operands>
SG_DETAIL_OUTLINE void run_tasks(const TaskKernel& kernel, std::span<const TensorTask<operands>> tasks,
                                 double* partials) {
  Index elements = 0;
  for (const auto& task : tasks) elements += task.count;
  // With the tensors laid end to end, a thread takes the chunks that start in its stretch.
  parallel_for(elements, 2 * task_chunk, [&](Index first, Index last) {
    const FlushSubnormals flush;
    Index position = 0;
    Index chunk = 0;
    for (const auto& task : tasks) {
      Index begin = round_up(std::max<Index>(first - position, 0), task_chunk);
      for (; begin < std::min(task.count, last - position); begin += task_chunk) {
        double* totals = partials == nullptr ? nullptr : partials + (chunk + begin / task_chunk) * max_task_totals;
        run_chunk(kernel, task.slot, task.data, begin, std::min(begin + task_chunk, task.count), totals);
      }
      position += task.count;
      chunk += ceil_div(task.count, task_chunk);
    }
  });
}

}  // namespace cpu

template <class F>
void multi_tensor(Exec<Cpu> /*on*/, const F& functor, TasksFor<F> tasks) {
  if constexpr (HasBegin<F>) {
    for (const auto& task : tasks) functor.begin(task.slot);
  }
  const cpu::TaskKernel kernel =
      cpu::task_kernel(functor, typename F::Operands{}, std::make_index_sequence<F::Operands::size>{});
  if constexpr (F::totals == 0) {
    cpu::run_tasks(kernel, tasks, nullptr);
  } else {
    Index chunks = 0;
    for (const auto& task : tasks) chunks += ceil_div(task.count, cpu::task_chunk);
    std::vector<double> partials(static_cast<std::size_t>(chunks * max_task_totals));
    cpu::run_tasks(kernel, tasks, partials.data());
    const double* partial = partials.data();
    for (const auto& task : tasks) {
      double totals[max_task_totals]{};
      for (Index done = 0; done < task.count; done += cpu::task_chunk, partial += max_task_totals) {
        for (int j = 0; j < F::totals; ++j) totals[j] = functor.combine(totals[j], partial[j]);
      }
      functor.end(task.slot, totals);
    }
  }
}

}  // namespace samegrad::detail
