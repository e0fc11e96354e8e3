// The flags `--devices` and `--reproducible`, and the choice between one process and the ranks of an MPI job.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <optional>

#include "samegrad/samegrad.hpp"

#if __has_include(<mpi.h>)
#include "samegrad/mpi.hpp"
#endif

namespace example {

class ParallelOptions {
 public:
  explicit ParallelOptions(CLI::App& app) {
    app.add_option("--devices", devices_, "Devices in this process; under mpirun each rank has one")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
    app.add_flag("--reproducible", reproducible_, "The same bits on any number of devices, threads and ranks");
  }
  ParallelOptions(const ParallelOptions&) = delete;
  ParallelOptions& operator=(const ParallelOptions&) = delete;

  /// Calls `program` with a `DataParallel` over `model`, whose kind of device is `D`.
  template <class D, class Model, class Program>
  void run(Model& model, const Program& program) const {
    namespace parallel = samegrad::parallel;
    const auto policy = reproducible_ ? std::optional(parallel::Reproducible{}) : std::nullopt;
    // Open MPI's launcher sets the first, and MPICH's and Slurm's the second.
    if (std::getenv("PMIX_RANK") == nullptr && std::getenv("PMI_RANK") == nullptr) {
      return program(samegrad::DataParallel(model, parallel::Local<D>(samegrad::devices<D>(devices_)), policy));
    }
    if (devices_ != 1) throw samegrad::Error("--devices: under mpirun each rank has one device; raise -np instead");
#if __has_include(<mpi.h>)
    program(samegrad::DataParallel(model, parallel::Mpi(), policy));
#else
    throw samegrad::Error("this program was built without MPI; install libopenmpi-dev and build it again");
#endif
  }

 private:
  int devices_ = 1;
  bool reproducible_ = false;
};

}  // namespace example
