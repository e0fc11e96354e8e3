#include <cstdint>
#include <span>
#include <vector>

#include "cuda/workbench.cuh"

namespace test::gpu::rows_test {

/// Uses every service of a team, and reads back what it stored.
struct Standardise {
  using Compute = float;

  Index columns;
  const sg::bf16* input;
  float* output;
  float* totals;

  template <class Team>
  SG_HOST_DEVICE void operator()(Index row, Team team) const {
    const sg::bf16* x = input + row * columns;
    float* y = output + row * columns;
    auto top = sg::detail::spread(team, -9);
    for (auto c = team.across(columns); c.more(); c.next()) top = c.pad(c.load(x), -9) > top ? c.load(x) : top;
    const float peak = team.max(top);
    typename Team::Value sum{};
    for (auto c = team.across(columns); c.more(); c.next()) {
      c.store(y, c.load(x) - peak + c.only_at(row, 5));
      sum += c.pad(c.load(y), 0);
    }
    const float total = team.sum(sum);
    for (auto c = team.across(columns); c.more(); c.next()) c.store(y, c.load(y) + total);
    if (team.leads()) totals[row] = total;
  }
};

TEST_CASE("for_each_row on a GPU matches the CPU, with a warp a row or a block", "[barriers]") {
  for (const Index cost : {1, 1 << 20}) {
    for (const Shape& shape : {Shape{0, 4}, Shape{1, 1}, Shape{9, 31}, Shape{17, 33}, Shape{3, 700}}) {
      INFO(shape << " at cost " << cost);
      check_like_cpu([&](auto& bench) {
        const Standardise kernel{shape[1], bench.template draw<sg::bf16>(shape.numel()),
                                 bench.template draw<float>(shape.numel()), bench.template draw<float>(shape[0])};
        for_each_row(bench.on, shape[0], kernel, cost);
        bench.keep(kernel.output, shape.numel());
        bench.keep(kernel.totals, shape[0]);
      });
    }
  }
}

/// A slot is three numbers: a rate, which `begin` raises and which skips if it is then 0, and the two totals.
struct Step {
  using Operands = Types<float, sg::f16, float>;
  using Compute = float;
  static constexpr unsigned written = 0b101;
  static constexpr unsigned optional = 0b100;
  static constexpr int totals = 2;
  static constexpr bool simd = false;

  struct Body {
    float rate;

    SG_HOST_DEVICE bool skips() const { return rate == 0; }
    SG_HOST_DEVICE void operator()(float* values, float* sums) const {
      values[2] += values[1];
      values[0] -= rate * values[2];
      values[1] = 0;
      sums[0] += values[0];
      sums[1] += 1;
    }
  };

  SG_HOST_DEVICE void begin(void* slot) const { *static_cast<double*>(slot) += 1; }
  SG_HOST_DEVICE Body body(const void* slot) const { return {static_cast<float>(*static_cast<const double*>(slot))}; }
  SG_HOST_DEVICE double combine(double a, double b) const { return a + b; }
  SG_HOST_DEVICE void end(void* slot, const double* sums) const {
    for (int i = 0; i < totals; ++i) static_cast<double*>(slot)[1 + i] = sums[i];
  }
};

TEST_CASE("multi_tensor on a GPU matches the CPU for more tensors than one launch takes", "[barriers]") {
  check_like_cpu([](auto& bench) {
    const std::vector<Index> sizes{0, 4096, 0, 0, 4097, 9001, 1, 1023};
    std::vector<sg::detail::TaskFor<Step>> tasks;
    for (std::size_t t = 0; t < sg::detail::cuda::tasks_per_launch + 3; ++t) {
      const Index count = t < sizes.size() ? sizes[t] : static_cast<Index>(t % 7);
      const auto skew = static_cast<Index>(t % 2);
      tasks.push_back({count,
                       bench.put(std::vector<double>{static_cast<double>(t % 5) - 1, 9, 9}),
                       {bench.template draw<float>(count, skew), bench.template draw<sg::f16>(count),
                        t % 3 == 0 ? nullptr : bench.template draw<float>(count)}});
    }
    multi_tensor(bench.on, Step{}, std::span<const sg::detail::TaskFor<Step>>(tasks));
    for (const auto& task : tasks) {
      bench.keep(static_cast<double*>(task.slot), 3);
      bench.keep(static_cast<float*>(task.data[0]), task.count);
      bench.keep(static_cast<sg::f16*>(task.data[1]), task.count);
      if (task.data[2] != nullptr) bench.keep(static_cast<float*>(task.data[2]), task.count);
    }
  });
}

}  // namespace test::gpu::rows_test
