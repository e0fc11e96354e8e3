// One pass over many tensors on the CPU (see `core/multi_tensor.hpp`).
//
// Each tensor is cut into chunks by its size alone, and the threads share out the chunks of all tensors at once. The
// only code made for each functor is `RunVectors`. Operands of another dtype, and the few elements at a tensor's end,
// reach it through buffers, so every element goes through the same instructions.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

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
  /// Takes whole vectors, or fewer elements than one in buffers that are padded.
  void (*run)(const void* functor, const void* slot, void* const* data, Index count, double* totals, bool* skipped);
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
SG_DETAIL_INLINE void store_operand(std::byte* data, std::size_t offset, const V& value) {
  if ((F::written >> k & 1U) != 0 && ((F::optional >> k & 1U) == 0 || data != nullptr)) store(data + offset, value);
}

template <class F, std::size_t... k>
struct RunVectors {
  template <int Bytes>
  SG_DETAIL_KERNEL static void run(const void* erased, const void* slot, void* const* operands, Index count,
                                   [[maybe_unused]] double* totals, bool* skipped) {
    using C = typename F::Compute;
    using V = std::conditional_t<F::simd, Lanes<C, Bytes>, C>;
    constexpr int parts = F::simd && F::totals > 0 ? logical_bytes / Bytes : 1;
    const F& functor = *static_cast<const F*>(erased);
    // Local copies, so that the compiler knows that stores cannot change them.
    const auto body = functor.body(slot);
    if ((*skipped = body.skips())) return;
    std::byte* const data[] = {static_cast<std::byte*>(operands[k])...};
    V partial[parts][max_task_totals]{};
    for (std::size_t offset = 0; offset < static_cast<std::size_t>(count) * sizeof(C);) {
#pragma GCC unroll 4
      for (int part = 0; part < parts; ++part, offset += sizeof(V)) {
        V values[] = {load_operand<F, k, V>(data[k], offset)...};
        body(values, partial[part]);
        (store_operand<F, k>(data[k], offset, values[k]), ...);
      }
    }
    if constexpr (F::totals > 0) {
      constexpr Index width = F::simd ? lanes_in<C, Bytes> : 1;
      for (int j = 0; j < F::totals; ++j) {
        C lanes[parts * width];
        for (int part = 0; part < parts; ++part) store(lanes + part * width, partial[part][j]);
        for (Index i = 0; i < std::min(count, parts * width); ++i) totals[j] = functor.combine(totals[j], lanes[i]);
      }
    }
  }
};

template <class F, class... T, std::size_t... k>
TaskKernel task_kernel(const F& functor, Types<T...> /*operands*/, std::index_sequence<k...>) {
  using C = typename F::Compute;
  static_assert(sizeof...(T) <= max_task_operands && F::totals <= max_task_totals);
  static constexpr TaskOperand operands[] = {{format<T, C, T>(), format<T, T, C>(), (F::written >> k & 1U) != 0}...};
  constexpr bool wide = F::simd && !PassesVectorsToUser<F>;
  return {best_kernel<RunVectors<F, k...>, wide, WideTarget, SG_DETAIL_NATIVE_BYTES, const void*, const void*,
                      void* const*, Index, double*, bool*>(),
          &functor,
          operands,
          sizeof(C),
          F::simd ? lanes_in<C, logical_bytes> : 1,
          !(std::same_as<T, C> && ...)};
}

template <class F>
SG_DETAIL_UNFUSED_KERNEL void begin_task(const F& functor, void* slot) {
  functor.begin(slot);
}

template <class F>
SG_DETAIL_UNFUSED_KERNEL void end_task(const F& functor, void* slot, const double* totals) {
  functor.end(slot, totals);
}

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
    bool skipped = false;
    kernel.run(kernel.functor, slot, blocks, count, totals, &skipped);
    if (skipped) return;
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
    for (const auto& task : tasks) cpu::begin_task(functor, task.slot);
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
      cpu::end_task(functor, task.slot, totals);
    }
  }
}

}  // namespace samegrad::detail
