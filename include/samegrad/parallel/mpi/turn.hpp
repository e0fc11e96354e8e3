// Keeps calls to MPI within the level of threading that it was started with.
#pragma once

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#endif
#include <mpi.h>

#include <atomic>

#include "samegrad/core/error.hpp"

namespace samegrad::detail::mpi {

/// Held around calls to MPI. Throws if this thread may not make them, or another is making some: the ranks could
/// not agree on an order for the collectives of two threads.
class Turn {
 public:
  /// `channel_busy` is for the communicators in use. Below `MPI_THREAD_MULTIPLE`, all share one flag.
  explicit Turn(std::atomic<bool>& channel_busy) {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    int is_main = 1;
    if (level < MPI_THREAD_SERIALIZED) MPI_Is_thread_main(&is_main);
    if (is_main == 0) {
      fail("Mpi", "MPI was started for its main thread alone, and this is another; ",
           "start it with MPI_Init_thread and MPI_THREAD_SERIALIZED");
    }
    busy_ = level == MPI_THREAD_MULTIPLE ? &channel_busy : &process_busy;
    if (busy_->exchange(true))
      fail("Mpi", "two threads are working at once on tensors that are split across processes");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { *busy_ = false; }

 private:
  SG_DETAIL_SHARED static inline std::atomic<bool> process_busy = false;

  std::atomic<bool>* busy_;
};

}  // namespace samegrad::detail::mpi
