// A process's place in a job of several, as its launcher tells it through the environment.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>
#include <string_view>

#include "samegrad/backend/cuda/discovery.cuh"
#include "samegrad/core/device.hpp"

namespace samegrad {
namespace detail::cuda {

struct Job {
  int rank = 0;
  int size = 1;
  int local_rank = 0;    ///< among the processes of this machine
  std::uint32_t id = 0;  ///< a hash of the launcher's name for the job, if it gives one
  bool is_launched = false;
};

inline int number_in(const char* variable, int low, int high) {
  const char* found = std::getenv(variable);
  const std::string_view digits = found != nullptr ? found : "";
  int value = 0;
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (problem != std::errc{} || end != digits.data() + digits.size() || value < low || value > high) {
    fail("launcher", "the variable ", variable, " must be a number from ", low, " to ", high, ", and is ",
         found != nullptr ? text("\"", digits, "\"") : "not set");
  }
  return value;
}

/// The host and port at which rank 0 meets the others.
inline std::string root_of(const Job& job) {
  if (job.size == 1) return {};
  if (const char* given = std::getenv("NCCL_COMM_ID")) return given;
  const char* master = std::getenv("MASTER_ADDR");
  if (master == nullptr && job.local_rank != job.rank) {
    fail("Nccl", "this job spans several machines, so MASTER_ADDR must name that of rank 0");
  }
  const std::string host = master != nullptr ? master : "127.0.0.1";
  // torchrun keeps MASTER_PORT itself for its own store.
  const int port = 1 + (std::getenv("MASTER_PORT") != nullptr ? number_in("MASTER_PORT", 1, 65534) : 29500);
  const bool bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_ipv6 ? text("[", host, "]:", port) : text(host, ":", port);
}

/// With no launcher, a job of one process.
inline Job job_from_environment() {
  struct Launcher {
    const char* size;
    const char* rank;
    const char* local_rank;
    std::array<const char*, 2> id{};
  };
  // The innermost comes first: torchrun or mpirun may itself have been started by Slurm.
  constexpr std::array<Launcher, 4> launchers{{
      {"WORLD_SIZE", "RANK", "LOCAL_RANK"},
      {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", {"PMIX_NAMESPACE"}},
      {"PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"},
      {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
  }};
  const Launcher* partial = nullptr;
  for (const Launcher& launcher : launchers) {
    if (std::getenv(launcher.size) == nullptr) continue;
    // Job scripts often export WORLD_SIZE alone, and srun may set PMI_SIZE.
    if (std::getenv(launcher.rank) == nullptr || std::getenv(launcher.local_rank) == nullptr) {
      partial = &launcher;
      continue;
    }
    Job job{.is_launched = true};
    job.size = number_in(launcher.size, 1, 1 << 20);
    job.rank = number_in(launcher.rank, 0, job.size - 1);
    job.local_rank = number_in(launcher.local_rank, 0, job.size - 1);
    std::string name;
    for (const char* variable : launcher.id) {
      if (const char* value = variable != nullptr ? std::getenv(variable) : nullptr) name += text(value, " ");
    }
    job.id = static_cast<std::uint32_t>(std::hash<std::string>{}(name));
    return job;
  }
  if (partial != nullptr) {
    fail("launcher", partial->size, " is set, so ", partial->rank, " and ", partial->local_rank, " must be too");
  }
  return {};
}

/// Under a launcher that sets none of the variables above, each process would train alone.
inline void check_launcher_is_known(const Job& job) {
  for (const char* variable : {"PMIX_RANK", "PMI_RANK"}) {
    const char* rank = std::getenv(variable);
    if (job.is_launched || rank == nullptr || std::string_view(rank) == "0") continue;
    fail("Nccl", variable, " is ", rank, ", but the size of the job is not known; set WORLD_SIZE, RANK and LOCAL_RANK");
  }
}

/// Ranks find each other by an address alone, so those of two jobs could otherwise train together.
template <class Ids>
void check_one_job(const Ids& ids, const std::string& root) {
  if (std::adjacent_find(ids.begin(), ids.end(), std::not_equal_to{}) == ids.end()) return;
  fail("Nccl", "ranks of different jobs have met at ", root, "; give each job a MASTER_PORT of its own");
}

}  // namespace detail::cuda

namespace cuda {

/// This process's GPU in a job started by mpirun, srun or torchrun: the processes of a machine take the GPUs that they
/// see in turn. With no launcher, the first.
inline Cuda local_device() {
  return Cuda{detail::cuda::job_from_environment().local_rank % std::max(device_count(), 1)};
}

}  // namespace cuda
}  // namespace samegrad
