#include <cstdint>
#include <thread>
#include <vector>

#include "cuda/emulator/emulator.hpp"
#include "cuda/workbench.cuh"

namespace test::gpu::current_device_test {

using Runtime = sg::detail::Runtime<sg::Cuda>;
using Stacks = std::vector<std::vector<int>>;

/// Goes through every way into the back end on GPUs 4 and 5, on a new thread that has chosen `chosen`, if that is not
/// negative. Gives the thread's contexts after each.
Stacks contexts_after_each_entry(int chosen) {
  Stacks seen;
  std::thread([&] {
    const auto note = [&] { seen.push_back(emulator::context_stack()); };
    if (chosen >= 0) cudaSetDevice(chosen);
    {
      Workbench<sg::Cuda> bench(4);
      Workbench<sg::Cuda> other(5);
      float* x = bench.draw<float>(4);
      float* y = bench.draw<float>(4);
      note();
      Runtime::zero(4, y, 16), note();
      Runtime::copy(4, sizeof(float), {2}, {y, {2}}, {x, {1}}), note();
      Runtime::transfer(y, 4, x, 4, 16), note();
      Runtime::transfer(other.draw<float>(4), 5, x, 4, 16), note();
      gemm(bench.on, sg::detail::GemmArgs<float>{2, 2, 2, {x, 2, 1}, {x, 2, 1}, y, 2}), note();
      conv_forward(bench.on, sg::detail::ConvForwardArgs<float>{{1, 2, 2, 1, {2}, {1}}, x, x, nullptr, y}), note();
      bench.get(y, 4), note();
      Runtime::memory_stats(4), Runtime::set_cache_limit(4, SIZE_MAX), Runtime::empty_cache(4), note();
      Runtime::drain(5), note();
      check_bounds(bench.on, {{"embedding", "index", 0, 2}, bench.put<std::int64_t>({2}), 1}), note();
      CHECK_ERROR(sg::cuda::synchronize(sg::Cuda{4}), "index 2"), note();
      CHECK_THROWS_AS(Runtime::allocate(4, std::size_t{1} << 41), sg::OutOfMemory);
      note();
    }
    note();
  }).join();
  return seen;
}

TEST_CASE("the caller's current GPU stays current") { CHECK(contexts_after_each_entry(6) == Stacks(14, {6})); }

TEST_CASE("a thread that has chosen no GPU is left with none, and no other GPU is opened") {
  const emulator::Counts before = emulator::counts();
  CHECK(contexts_after_each_entry(-1) == Stacks(14));
  CHECK(emulator::counts().made_current[6] == before.made_current[6]);
}

TEST_CASE("current_stream makes its GPU current, and later work elsewhere leaves it so") {
  std::thread([] {
    CHECK(sg::cuda::current_stream(sg::Cuda{4}) == sg::detail::cuda::stream_of(4).get());
    Workbench<sg::Cuda>(5).draw<float>(1);
    CHECK(emulator::context_stack() == std::vector{4});
  }).join();
}

TEST_CASE("a GPU that cannot be opened is named") {
  CHECK_THROWS_AS(Runtime::allocate(emulator::occupied_gpu, 4), sg::OutOfMemory);
  CHECK_ERROR(Runtime::allocate(emulator::occupied_gpu, 4), "cuda:8", "cuDevicePrimaryCtxRetain");
  CHECK(emulator::context_stack().empty());
}

}  // namespace test::gpu::current_device_test
