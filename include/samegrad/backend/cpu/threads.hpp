// The CPU's one way to use threads. Callers cut work into tasks by its shape alone, or so that the cuts do not change
// any order of addition; that is why results do not depend on the number of threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "samegrad/backend/cpu/helpers.hpp"
#include "samegrad/core/dtype.hpp"
#include "samegrad/core/error.hpp"
#include "samegrad/core/function_ref.hpp"

namespace samegrad {
namespace detail::cpu {

/// OpenMP behind pointers. The linker keeps one copy of each function, so none may depend on its file's flags.
struct ThreadRuntime {
  /// OpenMP's default, or 0 inside a team.
  int (*default_size)();
  /// Runs each task on a thread of a team. `task` does not throw.
  void (*run)(int threads, Index tasks, FunctionRef<void(Index)> task);
};

/// Null unless some file of the program is compiled with OpenMP.
SG_DETAIL_SHARED inline std::atomic<const ThreadRuntime*> thread_runtime{nullptr};
SG_DETAIL_SHARED inline std::atomic<int> thread_limit{0};  // 0: OpenMP's default

#ifdef _OPENMP
inline void run_team(int threads, Index tasks, FunctionRef<void(Index)> task) {
  // Only OpenMP's own threads go to the places that OMP_PROC_BIND gives. It restarts them if their number changes.
  if (omp_get_proc_bind() == omp_proc_bind_false) return Helpers::run(tasks, task);
#pragma omp parallel for schedule(static, 1) num_threads(threads)
  for (Index i = 0; i < tasks; ++i) task(i);
}

SG_DETAIL_SHARED inline const bool has_openmp = [] {
  static constexpr ThreadRuntime openmp{[] { return omp_in_parallel() != 0 ? 0 : omp_get_max_threads(); }, &run_team};
  const ThreadRuntime* none = nullptr;
  return thread_runtime.compare_exchange_strong(none, &openmp);
}();
#endif

/// The threads that a `parallel_for` started here would have: one, inside another's task.
inline int available_threads() {
  const ThreadRuntime* runtime = thread_runtime.load(std::memory_order_relaxed);
  const int usual = runtime == nullptr || works_alone ? 0 : runtime->default_size();
  if (usual == 0) return 1;
  const int limit = thread_limit.load(std::memory_order_relaxed);
  return limit > 0 ? limit : usual;
}

/// Calls `body(begin, end)` on consecutive ranges that cover [0, count), at most one a thread and each of at least
/// `grain` tasks. Rethrows the exception of the first range that threw.
SG_DETAIL_COMPILED void parallel_for(Index count, Index grain, FunctionRef<void(Index, Index)> body) {
  if (count <= 0) return;
  const int threads = count < 2 * grain ? 1 : available_threads();
  const Index ranges = std::min<Index>(threads, count / std::max<Index>(grain, 1));
  if (ranges <= 1) return body(0, count);
  std::mutex mutex;
  std::exception_ptr error;
  Index failed = ranges;
  thread_runtime.load(std::memory_order_relaxed)->run(threads, ranges, [&](Index range) {
    try {
      body(count * range / ranges, count * (range + 1) / ranges);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (range > failed) return;
      failed = range;
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

/// `parallel_for` for a body that is cheap to start. A thread takes its range `grain` tasks at a time, from the far end
/// if `backwards`, and then helps its neighbour: cores are seldom equally fast.
SG_DETAIL_COMPILED void parallel_pieces(Index count, Index grain, bool backwards,
                                        FunctionRef<void(Index, Index)> body) {
  const Index threads = count < 16 * grain ? 0 : available_threads();
  if (threads == 0 || count < 8 * grain * threads) return parallel_for(count, grain, body);
  struct alignas(64) Taken {
    std::atomic<Index> tasks = 0;
  };
  std::vector<Taken> taken(static_cast<std::size_t>(threads));
  parallel_for(threads, 1, [&](Index own, Index end) {
    for (; own <= end; ++own) {
      const Index range = own % threads;
      const Index first = count * range / threads;
      const Index size = count * (range + 1) / threads - first;
      std::atomic<Index>& tasks = taken[static_cast<std::size_t>(range)].tasks;
      for (Index done = 0; (done = tasks.fetch_add(grain, std::memory_order_relaxed)) < size;) {
        const Index length = std::min(grain, size - done);
        const Index begin = first + (backwards ? size - done - length : done);
        body(begin, begin + length);
      }
    }
  });
}

}  // namespace detail::cpu

/// The number of threads that CPU kernels use: OpenMP's default unless set, and 1 without OpenMP.
inline int get_num_threads() { return detail::cpu::available_threads(); }

/// Sets that number for the whole process. Results do not depend on it.
inline void set_num_threads(int count) {
  if (count < 1 || count > 4096) detail::fail("set_num_threads", "the count must be from 1 to 4096, got ", count);
  detail::cpu::thread_limit.store(count, std::memory_order_relaxed);
}

}  // namespace samegrad
