#include <cstdint>

#include "cuda/emulator/emulator.hpp"
#include "cuda/hidden/library.hpp"
#include "cuda/workbench.cuh"

namespace test::gpu::shared_library_test {

// CTest also runs this case by itself, so that the state is first made here.
TEST_CASE("a shared library with hidden symbols shares the back end's state, which opens no other GPU", "[alone]") {
  const long openings = emulator::counts().made_current[0];
  Workbench<sg::Cuda> bench(3);
  CHECK(hidden_library::stream_of(3) == &sg::detail::cuda::stream_of(3));
  const bool same_flag = hidden_library::fault_flag() == sg::detail::Runtime<sg::Cuda>::fault_flag();
  CHECK(same_flag);

  sg::cuda::set_allow_tf32(true);
  CHECK(hidden_library::allows_tf32());
  sg::cuda::set_allow_tf32(false);

  hidden_library::check_index(3, bench.put<std::int64_t>({1}));
  CHECK_ERROR(sg::cuda::synchronize(sg::Cuda{3}), "library: index 1");
  if (openings == 0) CHECK(emulator::counts().made_current[0] == 0);
}

}  // namespace test::gpu::shared_library_test
