// Fails each allocation of a training step in turn. The linker's --wrap sends this program's allocations here, which
// works beside the sanitizers' allocator, so LeakSanitizer sees whatever a failure leaves behind.
#include <atomic>
#include <cstddef>
#include <new>

#include "hardening/small_model.hpp"

namespace allocation_test {

std::atomic<int> countdown{0};

bool is_due() { return countdown > 0 && --countdown == 0; }

extern "C" {
void* __real_malloc(std::size_t bytes);
void* __real__Znwm(std::size_t bytes);  // operator new

void* __wrap_malloc(std::size_t bytes) { return is_due() ? nullptr : __real_malloc(bytes); }
void* __wrap__Znwm(std::size_t bytes) { return is_due() ? throw std::bad_alloc() : __real__Znwm(bytes); }
}

/// Whether `step` finished. It must throw if and only if it gets as far as allocation number `failing`.
template <class Step>
bool survives(int failing, const Step& step) {
  bool threw = true;
  countdown = failing;
  try {
    step();
    threw = false;
  } catch (const sg::OutOfMemory&) {
  } catch (const std::bad_alloc&) {
  }
  const bool failed = countdown.exchange(0) == 0;
  CHECK(threw == failed);
  return !failed;
}

TEST_CASE("a step that runs out of memory throws, changes no weight, and can be tried again") {
  sg::manual_seed(0);
  const test::SmallModel start;
  const test::SmallBatch batch;
  for (const int devices : {1, 2}) {
    decltype(weights_of(start)) expected;
    int failing = 0;
    for (bool finished = false; !finished; ++failing) {
      INFO("allocation " << failing << " on " << devices << " devices");
      test::SmallModel model = start;
      sg::optim::AdamW opt(model.parameters(), {.lr = 0.01});
      sg::DataParallel dp(model, sg::parallel::Local{sg::devices<sg::Cpu>(devices)});
      const auto step = [&] {
        opt.zero_grad();
        sg::cross_entropy(dp(batch.images), dp.split(batch.labels)).backward();
        opt.step();
      };
      if (failing == 0) {
        step();
        expected = weights_of(model);
        continue;
      }
      finished = survives(failing, step);
      if (!finished) {
        REQUIRE((weights_of(model) == weights_of(start)));
        step();
      }
      REQUIRE((weights_of(model) == expected));
    }
    CHECK(failing > 50);
  }
}

TEST_CASE("a tensor too large for the machine throws and holds nothing") {
  const std::size_t before = sg::memory_stats().allocated;
  const sg::Tensor column = sg::ones<float>({1}).expand({1 << 23, 1});
  CHECK_THROWS_AS(sg::Tensor(column + column.t()), sg::OutOfMemory);
  CHECK(sg::memory_stats().allocated == before);
}

}  // namespace allocation_test
