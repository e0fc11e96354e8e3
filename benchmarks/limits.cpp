// Prints what this machine can do with the given number of threads: floating-point operations a second on registers,
// and bytes read and written a second on buffers that are too large for its caches.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <iostream>
#include <string>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

template <class Work>
double least_seconds(Work work) {
  double least = 1e9;
  for (int i = 0; i < 10; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

double flops(int threads) {
  constexpr int chains = 12;  // independent, so that none waits for its last result
  constexpr int steps = 4'000'000;
  volatile float opaque = 0.5F;
  const double seconds = least_seconds([&] {
#pragma omp parallel num_threads(threads)
    {
      const Vector half = Vector{} + opaque;
      Vector sums[chains];
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = half + opaque;
      for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
        for (Vector& sum : sums) sum = sum * half + half;
      }
      Vector total{};
#pragma GCC unroll 12
      for (const Vector& sum : sums) total += sum;
      [[maybe_unused]] const volatile Vector kept = total;
    }
  });
  return 2.0 * threads * lanes * chains * steps / seconds;
}

// Every line that is read is also written, so none is fetched only to be overwritten.
double bandwidth(int threads) {
  constexpr std::size_t count = (std::size_t{1} << 27) / sizeof(Vector);
  std::vector<Vector> a(count, Vector{} + 1.F);
  std::vector<Vector> b(count, Vector{} + 2.F);
  const double seconds = least_seconds([&] {
#pragma omp parallel for num_threads(threads)
    for (std::size_t i = 0; i < count; ++i) std::swap(a[i], b[i]);
  });
  return 4.0 * count * sizeof(Vector) / seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  std::cout << flops(threads) << ' ' << bandwidth(threads) << '\n';
}
