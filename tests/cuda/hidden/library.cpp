#include "library.hpp"

#include "samegrad/backend/cuda/bounds.cuh"
#include "samegrad/backend/cuda/tf32.cuh"

namespace test::hidden_library {

namespace cuda = samegrad::detail::cuda;

bool allows_tf32() { return samegrad::cuda::allow_tf32(); }
const void* stream_of(int device) { return &cuda::stream_of(device); }
const volatile int* fault_flag() { return cuda::BoundsMonitor::instance().flag(); }
void check_index(int device, const std::int64_t* index) {
  check_bounds(samegrad::detail::Exec<samegrad::Cuda>{device}, {{"library", "index", 0, 1}, index, 1});
}

}  // namespace test::hidden_library
