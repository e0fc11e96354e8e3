// The ways in which a test spreads its work: several numbers of devices or, under mpirun, the ranks of the job.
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

/// A GPU is listed that many times, so that one card is enough.
inline Strategy local(int count) {
  const sg::parallel::Local strategy{std::is_same_v<Device, sg::Cpu>
                                         ? sg::devices<Device>(count)
                                         : std::vector<Device>(static_cast<std::size_t>(count))};
  return {std::to_string(count) + " devices", 0, 1, [strategy](int home) { return placement_of(strategy, home); }};
}

inline std::vector<Strategy> strategies() {
#ifdef SG_TEST_MPI
  if (std::getenv("SG_TEST_RANKS") != nullptr) {
    const sg::parallel::Mpi mpi;
    return {{sg::detail::text("rank ", mpi.rank(), " of ", mpi.size()), mpi.rank(), mpi.size(),
             [mpi](int home) { return placement_of(mpi, home); }}};
  }
#endif
  return {local(1), local(2), local(3), local(4), local(8)};
}

}  // namespace test
