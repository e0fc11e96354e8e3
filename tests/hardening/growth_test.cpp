// Memory stays near what is in use.
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <functional>
#include <vector>

#include "support/tensors.hpp"

namespace growth_test {

constexpr std::size_t megabyte = 1 << 20;

std::size_t resident() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

/// The most that `work` allocates at once.
std::size_t peak_of(const std::function<void()>& work) {
  // Ballast lifts what is allocated to the peak so far. It is never touched.
  const sg::MemoryStats before = sg::memory_stats();
  const auto ballast = sg::empty<std::uint8_t>({static_cast<std::int64_t>(before.peak_allocated - before.allocated)});
  const std::size_t start = sg::memory_stats().allocated;
  work();
  return sg::memory_stats().peak_allocated - start;
}

TEST_CASE("Small tensors that are kept do not hold on to growing results") {
  sg::empty_cache();
  const std::size_t start = resident();
  std::vector<sg::Tensor<float>> kept;
  constexpr std::int64_t vocabulary = 50257;
  for (std::int64_t n = 1; n <= 24; ++n) kept.push_back(sg::zeros<float>({16, n, vocabulary})[0][0].clone());
  const sg::MemoryStats stats = sg::memory_stats();
  CHECK(stats.cached <= stats.peak_allocated * 3 / 2 + 64 * megabyte);
  sg::empty_cache();
  CHECK(sg::memory_stats().cached == 0);
#ifndef __SANITIZE_ADDRESS__  // it keeps freed memory
  CHECK(resident() <= start + 64 * megabyte);
#else
  (void)start;
#endif
}

TEST_CASE("Rearranging and selecting bytes takes about the result's size") {
  const auto bytes = sg::zeros<std::uint8_t>({4 * megabyte});
  CHECK(peak_of([&] { flip(bytes, {0}); }) <= 5 * megabyte);
  CHECK(peak_of([&] { roll(bytes, {1}, {0}); }) <= 9 * megabyte);
  CHECK(peak_of([&] { nonzero(bytes); }) <= 5 * megabyte);
}

TEST_CASE("Attention saves a bool mask as it is") {
  constexpr std::int64_t length = 512;
  const auto mask = sg::ones<bool>({length, length});
  sg::Tensor x = sg::zeros<float>({1, 1, length, 1}).requires_grad_();
  const std::size_t start = sg::memory_stats().allocated;
  for (int layer = 0; layer < 4; ++layer) x = scaled_dot_product_attention(x, x, x, mask);
  CHECK(sg::memory_stats().allocated - start < length * length);
}

}  // namespace growth_test
