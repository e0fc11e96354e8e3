#include "samegrad/core/shape.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "samegrad/core/layout.hpp"
#include "support/test.hpp"

namespace test::shape_test {

using sg::Shape;
using sg::detail::Index;

TEST_CASE("a shape takes integers of any type, up to eight") {
  const Shape shape{std::size_t{2}, std::int16_t{3}, 4U};
  CHECK(shape == Shape(std::vector<int>{2, 3, 4}));
  CHECK(shape != Shape{2, 3});
  CHECK(shape.numel() == 24);
  CHECK(Shape{}.numel() == 1);
  CHECK(to_string(shape) == "[2, 3, 4]");
  CHECK_ERROR(Shape(std::vector<int>(9, 1)), "at most 8");
}

TEST_CASE("shapes broadcast from the last dimension") {
  using sg::detail::broadcast_shapes;
  CHECK(broadcast_shapes("add", {4, 1, 3}, {2, 1}) == Shape{4, 2, 3});
  CHECK(broadcast_shapes("add", {}, {2}) == Shape{2});
  CHECK(broadcast_shapes("add", {1, 0}, {5, 1}) == Shape{5, 0});
  CHECK_ERROR(broadcast_shapes("add", {2, 3}, {2}), "add", "[2, 3]", "[2]");
  CHECK_ERROR(broadcast_shapes("add", {0}, {2}), "[0]", "[2]");
}

/// Where each element lies, in row-major order.
std::vector<Index> offsets(const Shape& shape, const Shape& strides) {
  std::vector<Index> out;
  for (Index i = 0; i < shape.numel(); ++i) {
    Index offset = 0;
    Index rest = i;
    for (int d = shape.rank() - 1; d >= 0; rest /= shape[d--]) offset += rest % shape[d] * strides[d];
    out.push_back(offset);
  }
  return out;
}

TEST_CASE("a reshape finds strides exactly when some exist") {
  std::mt19937 random(1);
  const auto split = [&](Index count) {
    Shape shape;
    while (shape.rank() < 3) {
      const Index extent = 1 + static_cast<Index>(random() % 6);
      if (count % extent != 0) continue;
      shape.push_back(extent);
      count /= extent;
    }
    shape.push_back(count);
    return shape;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const Shape shape = split(24);
    const Shape target = split(24);
    Shape strides = sg::detail::dense_strides(shape, sg::detail::row_major(4));
    strides[random() % 4] *= static_cast<Index>(random() % 3);
    if (trial % 4 == 0) std::swap(strides[random() % 4], strides[0]);

    // The only strides that could work are the offsets of the elements one step along each dimension.
    const std::vector<Index> wanted = offsets(shape, strides);
    Shape candidate = sg::detail::dense_strides(target, sg::detail::row_major(4));
    for (Index& stride : candidate) stride = wanted[static_cast<std::size_t>(stride % 24)];

    CAPTURE(shape, strides, target);
    const std::optional<Shape> found = sg::detail::reshaped_strides(shape, strides, target);
    REQUIRE(found.has_value() == (offsets(target, candidate) == wanted));
    if (found) REQUIRE(offsets(target, *found) == wanted);
  }
}

}  // namespace test::shape_test
