#include "samegrad/backend/cpu/threads.hpp"

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "support/test.hpp"
#include "support/threads.hpp"

namespace test::threads_test {

using sg::detail::Index;
using sg::detail::cpu::parallel_for;

TEST_CASE("parallel_for runs each task once") {
  for (const int threads : {1, 2, 3}) {
    const Threads scope(threads);
    for (const Index count : {0, 1, 7, 8, 100}) {
      std::vector<int> runs(static_cast<std::size_t>(count));
      parallel_for(count, 4, [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) ++runs[static_cast<std::size_t>(i)];
      });
      CHECK(runs == std::vector<int>(runs.size(), 1));
    }
  }
}

TEST_CASE("parallel_pieces runs each task once, from either end") {
  for (const int threads : {1, 2, 3}) {
    const Threads scope(threads);
    for (const Index count : {0, 5, 64, 97, 1001}) {
      for (const bool backwards : {false, true}) {
        std::vector<int> runs(static_cast<std::size_t>(count));
        sg::detail::cpu::parallel_pieces(count, 4, backwards, [&](Index begin, Index end) {
          for (Index i = begin; i < end; ++i) ++runs.at(static_cast<std::size_t>(i));
        });
        CHECK(runs == std::vector<int>(runs.size(), 1));
      }
    }
  }
}

TEST_CASE("each caller's helpers end with it, and a task starts no team of its own") {
  const Threads scope(5);
  std::atomic<int> runs = 0;
  const auto work = [&] {
    for (int i = 0; i < 300; ++i) {
      parallel_for(5, 1,
                   [&](Index begin, Index end) { runs += static_cast<int>(end - begin) * sg::get_num_threads(); });
    }
  };
  std::thread other(work);
  work();
  other.join();
  CHECK(runs == 2 * 300 * 5);
}

TEST_CASE("parallel_for rethrows the error of the first task that fails") {
  const Threads scope(3);
  const auto failing = [](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      if (i >= 4) sg::detail::fail("task", i, " failed");
    }
  };
  CHECK_ERROR(parallel_for(9, 1, failing), "task: 4 failed");
  CHECK_ERROR(sg::set_num_threads(0), "set_num_threads", "got 0");
}

}  // namespace test::threads_test
