#include "samegrad/core/device.hpp"

#include <thread>

#include "support/test.hpp"

namespace test::device_test {

TEST_CASE("the current device belongs to one scope, one kind and one thread") {
  {
    const sg::OnDevice outer{sg::Cpu{2}};
    {
      const sg::OnDevice inner{sg::Cpu{3}};
      CHECK(sg::Cpu{} == sg::Cpu{3});
    }
    CHECK(sg::Cpu{} == sg::Cpu{2});
    CHECK(sg::Cuda{} == sg::Cuda{0});
    int elsewhere = -1;
    std::thread([&] { elsewhere = sg::Cpu{}.index(); }).join();
    CHECK(elsewhere == 0);
  }
  CHECK(sg::Cpu{} == sg::Cpu{0});
}

TEST_CASE("device indices and counts are checked") {
  CHECK(to_string(sg::devices<sg::Cuda>(3).back()) == "cuda:2");
  CHECK_ERROR(sg::Cpu{-1}, "cpu", "-1");
  CHECK_ERROR(sg::Cuda{1LL << 32}, "cuda", "4294967296");
  CHECK_ERROR(sg::devices<sg::Cpu>(0), "devices", "got 0");
}

}  // namespace test::device_test
