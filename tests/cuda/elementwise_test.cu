#include <array>
#include <cstdint>

#include "cuda/workbench.cuh"
#include "samegrad/backend/portable/math.hpp"
#include "samegrad/core/random.hpp"

namespace test::gpu::elementwise_test {

using sg::detail::footprint;

template <class T>
struct ProductAndDifference {
  using Compute = sg::detail::Arithmetic<T>;
  using Inputs = Types<T, T, std::uint8_t>;
  using Outputs = Types<T, T>;
  static constexpr bool simd = false;

  SG_HOST_DEVICE void operator()(const Compute* in, Compute* out) const {
    out[0] = in[0] * in[1];
    out[1] = in[2] > 16 ? in[0] : in[0] - in[1];
  }
};

TEMPLATE_TEST_CASE("map on a GPU matches the CPU in any layout", "", float, sg::bf16, std::int64_t) {
  using T = TestType;
  Layouts layouts;
  for (int trial = 0; trial < 60; ++trial) {
    const Shape shape = trial == 0 ? Shape{5003} : trial == 1 ? Shape{3, 0} : layouts.shape();
    std::array<Shape, 5> strides;
    for (std::size_t k = 0; k < 5; ++k) strides[k] = layouts.strides(shape, k >= 2);
    const Index skew = layouts.below(2);
    INFO(shape << " as " << strides[0] << " from " << strides[2]);
    check_like_cpu([&](auto& bench) {
      std::array<Strided, 5> operands;
      for (std::size_t k = 0; k < 4; ++k)
        operands[k] = {bench.template draw<T>(footprint(shape, strides[k]), skew), strides[k]};
      operands[4] = {bench.template draw<std::uint8_t>(footprint(shape, strides[4])), strides[4]};
      map(bench.on, ProductAndDifference<T>{}, shape, operands);
      for (std::size_t k = 0; k < 2; ++k) bench.keep(static_cast<T*>(operands[k].data), footprint(shape, strides[k]));
    });
  }
}

template <class T>
struct ManyFunctions {
  using Compute = T;
  using Inputs = Types<T, T>;
  using Outputs = Types<T, T, T, T>;
  static constexpr bool simd = true;

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(const V* in, V* out) const {
    const V x = in[0] * T(1.37) + in[1] * T(0.0173);
    out[0] = sg::math::exp(x) * sg::math::erf(x) + sg::math::tanh(x);
    out[1] = sg::math::log(x * x + 1) + sg::math::pow(x * x + 1, x);
    out[2] = sg::math::sin(x * T(1e6)) + sg::math::atan2(x, in[1]);
    out[3] = sg::math::sqrt(x * x + 1) / 3;
  }
};

TEMPLATE_TEST_CASE("elementary functions on a GPU have the CPU's bits", "", float, double) {
  check_like_cpu([](auto& bench) {
    constexpr Index count = 1031;
    std::array<Strided, 6> operands;
    for (Strided& operand : operands) operand = {bench.template draw<TestType>(count), {1}};
    map(bench.on, ManyFunctions<TestType>{}, {count}, operands);
    for (std::size_t k = 0; k < 4; ++k) bench.keep(static_cast<TestType*>(operands[k].data), count);
  });
}

TEST_CASE("map on a GPU drops, adds and overwrites outputs as the CPU does") {
  check_like_cpu([](auto& bench) {
    constexpr Index count = 1031;
    const Strided a{bench.template draw<float>(count), {1}};
    const Strided b{bench.template draw<float>(count), {1}};
    const Strided flags{bench.template draw<std::uint8_t>(count), {1}};
    const Strided out{bench.template draw<float>(count), {1}};
    const Strided none{nullptr, {0}};
    for (std::array operands : {std::array{out, out, a, b, flags}, std::array{none, out, a, b, flags},
                                std::array{out, none, a, b, none}, std::array{b, a, a, b, flags}}) {
      map(bench.on, ProductAndDifference<float>{}, {count}, operands);
      for (const Strided& operand : {out, a, b}) bench.keep(static_cast<float*>(operand.data), count);
    }
  });
}

TEST_CASE("strided copies on a GPU move every size of element bit for bit") {
  Layouts layouts;
  for (int trial = 0; trial < 80; ++trial) {
    const Index item = Index{1} << trial % 4;
    const Shape shape = layouts.shape();
    const Shape to = layouts.strides(shape, false);
    const Shape from = layouts.strides(shape, true);
    check_like_cpu([&]<class D>(Workbench<D>& bench) {
      auto* out = bench.template draw<std::uint8_t>(footprint(shape, to) * item);
      auto* in = bench.template draw<std::uint8_t>(footprint(shape, from) * item, item);
      Workbench<D>::Runtime::copy(0, item, shape, {out, to}, {in, from});
      bench.keep(out, footprint(shape, to) * item);
    });
  }
}

template <class T, class Reducer>
void check_reduction(const Shape& shape, const Shape& strides, unsigned dims, const Shape& order) {
  using Result = typename Reducer::Result;
  Shape kept = shape;
  for (int d = 0; d < shape.rank(); ++d) kept[d] = (dims >> d & 1U) != 0 ? 1 : shape[d];
  const Shape out_strides = sg::detail::broadcast_strides(kept, sg::detail::dense_strides(kept, order), shape);
  INFO(shape << " with strides " << strides << " over the mask " << dims);
  check_like_cpu([&](auto& bench) {
    auto* out = bench.template draw<Result>(kept.numel());
    std::array operands{Strided{out, out_strides}, Strided{bench.template draw<T>(footprint(shape, strides)), strides}};
    reduce(bench.on, Reducer{}, sg::detail::CopyFunctor<T>{}, shape, dims, operands);
    bench.keep(out, kept.numel());
  });
}

void check_reductions(const Shape& shape, const Shape& strides, unsigned dims, const Shape& order) {
  check_reduction<float, sg::detail::SumReducer<float, float>>(shape, strides, dims, order);
  check_reduction<sg::f16, sg::detail::PositionReducer<float, true>>(shape, strides, dims, order);
  check_reduction<std::uint8_t, sg::detail::ExtremeReducer<std::uint8_t, std::uint8_t, false>>(shape, strides, dims,
                                                                                               order);
}

TEST_CASE("reduce on a GPU matches the CPU over any dimensions", "[barriers]") {
  Layouts layouts;
  for (int trial = 0; trial < 70; ++trial) {
    const Shape shape = layouts.shape();
    check_reductions(shape, layouts.strides(shape, true), static_cast<unsigned>(layouts.below(1 << shape.rank())),
                     layouts.order(shape.rank()));
  }
}

TEST_CASE("reduce on a GPU matches the CPU for every size of team, and in two launches", "[barriers]") {
  for (const Shape& shape : {Shape{3, 0}, Shape{0, 3}, Shape{70, 9}, Shape{5, 300}, Shape{3, 1100}, Shape{2, 40001},
                             Shape{3001, 37}, Shape{20011, 2}}) {
    for (const unsigned dims : {1U, 2U, 3U}) {
      if (dims == 2 && shape[0] > 100) continue;
      check_reductions(shape, {std::max<Index>(shape[1], 1), 1}, dims, {0, 1});
    }
  }
}

struct RandomWords {
  std::uint32_t* words;

  SG_HOST_DEVICE void operator()(Index i) const {
    words[i] = sg::detail::philox({7, 3}, static_cast<std::uint64_t>(i) << 28).words[i % 4];
  }
};

TEST_CASE("for_each on a GPU visits each index, and draws the CPU's random bits") {
  for (const Index count : {0, 1, 256, 777}) {
    check_like_cpu([&](auto& bench) {
      auto* words = bench.template draw<std::uint32_t>(count + 1);
      for_each(bench.on, count, RandomWords{words});
      bench.keep(words, count + 1);
    });
  }
}

using WideWalk = sg::detail::cuda::Walk<1, 4>;

struct Locate {
  WideWalk walk;
  Index packet;
  Index* found;

  __device__ void operator()(Index /*i*/) const {
    const auto place = walk.locate(packet);
    found[0] = place.runs[0].offset;
    found[1] = place.position;
    found[2] = place.count;
  }
};

TEST_CASE("a GPU's kernels find elements beyond 2^32") {
  constexpr Index long_row = (Index{1} << 35) + 3;
  constexpr Index packets = (Index{1} << 33) + 1;
  const std::array operands{Strided{nullptr, {1, 7, 35}}};
  Workbench<sg::Cuda> bench;
  auto* found = bench.draw<Index>(3);
  for_each(bench.on, 1, Locate{{{7, 5, long_row}, 2, operands}, 35 * packets - 1, found});
  check_values(bench.get(found, 3), {6 + 4 * 7 + 35 * 0x1p35, 34.0 * long_row + 0x1p35, 3}, {});
}

}  // namespace test::gpu::elementwise_test
