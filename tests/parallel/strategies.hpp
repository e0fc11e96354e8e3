// The ways in which a test spreads its work: several numbers of devices or, under a launcher, the ranks of the job.
// CTest runs the test cases that are tagged [ranks] both ways.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "support/tensors.hpp"

#ifdef SG_TEST_MPI
#include "samegrad/mpi.hpp"
#endif
#ifdef SG_TEST_CUDA
#include "samegrad/nccl.cuh"
#endif

namespace test {

/// One type for all strategies, so that a test is compiled once.
struct Strategy {
  using device_type = Device;

  std::string name;
  int rank = 0;
  int ranks = 1;
  std::function<sg::detail::Placement(int)> place;

  friend sg::detail::Placement placement_of(const Strategy& strategy, int home) { return strategy.place(home); }
  friend std::ostream& operator<<(std::ostream& out, const Strategy& strategy) { return out << strategy.name; }

  /// This process's part of a batch. Later ranks get more rows, and the first may get none.
  template <sg::TensorLike X>
  auto own_rows(const X& x, std::int64_t dim = 0) const {
    const auto bound = [&](int r) { return x.size(dim) * r * r / (ranks * ranks); };
    return x.slice(dim, bound(rank), bound(rank + 1));
  }
};

inline Strategy local(int count) {
  std::vector<Device> devices = sg::devices<Device>(count);
#ifdef SG_TEST_CUDA
  // A GPU may be listed several times, so one card is enough.
  for (Device& device : devices) device = Device{device.index() % sg::cuda::device_count()};
#endif
  const sg::parallel::Local strategy{devices};
  return {std::to_string(count) + " devices", 0, 1, [strategy](int home) { return placement_of(strategy, home); }};
}

template <class World>
Strategy ranks_of(const World& world) {
  return {sg::detail::text("rank ", world.rank(), " of ", world.size()), world.rank(), world.size(),
          [world](int home) { return placement_of(world, home); }};
}

inline std::vector<Strategy> strategies() {
#if defined(SG_TEST_CUDA)
  if (std::getenv("SG_TEST_RANKS") != nullptr) return {ranks_of(sg::parallel::Nccl({.device = Device{}}))};
#elif defined(SG_TEST_MPI)
  if (std::getenv("SG_TEST_RANKS") != nullptr) return {ranks_of(sg::parallel::Mpi{})};
#endif
  return {local(1), local(2), local(3), local(4), local(8)};
}

}  // namespace test
