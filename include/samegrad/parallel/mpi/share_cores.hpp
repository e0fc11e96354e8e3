// Keeps the ranks on one machine from each starting a thread for every core.
#pragma once

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/parallel/mpi/channel.hpp"

namespace samegrad::detail::mpi {

/// Gives this rank its share of the cores that the ranks on its machine may run on, unless the user has chosen a number
/// of threads. All ranks of the channel call it together.
inline void share_cores(const Channel& channel) {
  MPI_Comm machine = MPI_COMM_NULL;
  check(MPI_Comm_split_type(channel.data, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine), "MPI_Comm_split_type");
  int ranks = 1;
  MPI_Comm_size(machine, &ranks);
  auto cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  check(MPI_Allreduce(MPI_IN_PLACE, &allowed, sizeof allowed, MPI_BYTE, MPI_BOR, machine), "MPI_Allreduce");
  cores = CPU_COUNT(&allowed);
#endif
  MPI_Comm_free(&machine);
  if (ranks > 1 && cpu::thread_limit == 0 && std::getenv("OMP_NUM_THREADS") == nullptr) {
    set_num_threads(std::clamp(cores / ranks, 1, get_num_threads()));
  }
}

}  // namespace samegrad::detail::mpi
