#include <vector>

#include "cuda/emulator/emulator.hpp"
#include "cuda/workbench.cuh"

namespace test::gpu::routes_test {

TEST_CASE("convolution goes to cuDNN, and round it only where it must") {
  const auto calls_for = [](auto element, Index result_skew) {
    using T = decltype(element);
    const long before = emulator::counts().cudnn_calls;
    check_like_cpu([&](auto& bench) {
      const sg::detail::ConvForwardArgs<T> args{{1, 2, 3, 1, {4, 3}, {3, 2}},
                                                bench.template draw<T>(24, 1),
                                                bench.template draw<T>(36),
                                                bench.template draw<T>(3),
                                                bench.template draw<T>(12, result_skew)};
      conv_forward(bench.on, args);
      bench.keep(args.output, 12);
    });
    return emulator::counts().cudnn_calls - before;
  };
  CHECK(calls_for(float{}, 0) == 1);
  CHECK(calls_for(sg::bf16{}, 0) == 1);
  CHECK(calls_for(float{}, 1) == 0);
  CHECK(calls_for(double{}, 0) == 0);
  emulator::cudnn_refuses = true;
  CHECK(calls_for(sg::f16{}, 0) == 0);
  emulator::cudnn_refuses = false;
}

TEST_CASE("a transposed matrix goes to cuBLAS as it lies") {
  Workbench<sg::Cuda> bench;
  const long before = emulator::counts().launches;
  gemm(bench.on, sg::detail::GemmArgs<float>{
                     3, 4, 5, {bench.draw<float>(15), 1, 3}, {bench.draw<float>(20), 1, 5}, bench.draw<float>(12), 4});
  CHECK(emulator::counts().launches == before);
}

}  // namespace test::gpu::routes_test
