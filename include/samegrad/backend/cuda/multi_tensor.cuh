// `multi_tensor` (see `core/multi_tensor.hpp`) on a GPU. The table of tensors travels as the kernel's argument, so
// nothing is copied beforehand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "samegrad/backend/cuda/fold.cuh"
#include "samegrad/backend/cuda/memory.cuh"
#include "samegrad/backend/cuda/packet.cuh"
#include "samegrad/core/multi_tensor.hpp"

namespace samegrad::detail {
namespace cuda {

inline constexpr std::size_t tasks_per_launch = 96;
inline constexpr int packets_per_thread = 4;

template <class F>
struct TaskTable {
  static constexpr int width = packet_width<typename F::Operands>;
  static constexpr Index block_elements = Index{block_threads} * packets_per_thread * width;

  F functor;
  int size = 0;
  TaskFor<F> tasks[tasks_per_launch]{};
  Index first_block[tasks_per_launch + 1]{};
  double* parts = nullptr;  ///< each block's totals
};

template <class F>
struct BeginTasks : TaskTable<F> {
  __device__ void operator()() const {
    if (thread_number() < this->size) this->functor.begin(this->tasks[threadIdx.x].slot);
  }
};

template <class F>
struct RunTasks : TaskTable<F> {
  using C = typename F::Compute;
  using TaskTable<F>::width;

  __device__ void operator()() const {
    const int t = task_of_block();
    const Index start = (blockIdx.x - this->first_block[t]) * TaskTable<F>::block_elements + threadIdx.x * width;
    C totals[max_task_totals]{};
    if (start < this->tasks[t].count) sweep(this->tasks[t], start, totals);
    if constexpr (F::totals > 0) {
      for (int i = 0; i < F::totals; ++i) {
        const double total = fold_team(static_cast<double>(totals[i]), block_threads, CombineBy<F>{this->functor});
        if (threadIdx.x == 0) this->parts[Index{blockIdx.x} * F::totals + i] = total;
      }
    }
  }

 private:
  __device__ int task_of_block() const {
    int low = 0;
    for (int high = this->size; high - low > 1;) {
      const int middle = (low + high) / 2;
      (this->first_block[middle] <= blockIdx.x ? low : high) = middle;
    }
    return low;
  }

  __device__ SG_DETAIL_INLINE void sweep(const TaskFor<F>& task, Index start, C* totals) const {
    auto body = this->functor.body(task.slot);
    if (body.skips()) return;
#pragma unroll 1
    for (int p = 0; p < packets_per_thread && start < task.count; ++p, start += block_threads * width) {
      const int count = task.count - start < width ? static_cast<int>(task.count - start) : width;
      Run runs[F::Operands::size];
#pragma unroll
      for (int k = 0; k < F::Operands::size; ++k) runs[k] = {task.data[k], start, 1};
      Values<C, width, typename F::Operands> values;
      values.load(runs, count);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (i < count) body(values.at[i], totals);
      }
      values.store(runs, count, F::written, 0);
    }
  }
};

/// A block for each task.
template <class F>
struct EndTasks : TaskTable<F> {
  __device__ void operator()() const {
    double totals[max_task_totals]{};
    for (int i = 0; i < F::totals; ++i) {
      const Index end = this->first_block[blockIdx.x + 1];
      for (Index block = this->first_block[blockIdx.x] + threadIdx.x; block < end; block += block_threads) {
        totals[i] = this->functor.combine(totals[i], this->parts[block * F::totals + i]);
      }
      totals[i] = fold_team(totals[i], block_threads, CombineBy<F>{this->functor});
    }
    if (threadIdx.x == 0) this->functor.end(this->tasks[blockIdx.x].slot, totals);
  }
};

}  // namespace cuda

template <class F>
SG_DETAIL_OUTLINE void multi_tensor(Exec<Cuda> on, const F& functor, TasksFor<F> tasks) {
  for (std::size_t first = 0; first < tasks.size(); first += cuda::tasks_per_launch) {
    cuda::TaskTable<F> table{functor};
    for (const auto& task : tasks.subspan(first, std::min(tasks.size() - first, cuda::tasks_per_launch))) {
      table.tasks[table.size] = task;
      table.first_block[table.size + 1] = table.first_block[table.size] + ceil_div(task.count, table.block_elements);
      ++table.size;
    }
    const Index blocks = table.first_block[table.size];
    const cuda::Scratch<double> parts(on.device, blocks * F::totals);
    table.parts = parts.data();
    if constexpr (HasBegin<F>) cuda::launch(on.device, 1, cuda::BeginTasks<F>{table});
    cuda::launch(on.device, blocks, cuda::RunTasks<F>{table});
    if constexpr (F::totals > 0) cuda::launch(on.device, table.size, cuda::EndTasks<F>{table});
  }
}

}  // namespace samegrad::detail
