// The choices that an operation in a random program makes: dimensions, weights and other operands. They come from the
// seed and from whole shapes alone, so a program is the same however its batch is split.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "support/tensors.hpp"

namespace test {

class RandomProgram {
 public:
  using Value = Tensor<double>;
  using Indices = Tensor<std::int64_t>;
  using Split = std::function<Value(const Value&, std::int64_t dim)>;

  RandomProgram(unsigned seed, Split split) : engine_(seed), split_(std::move(split)) {}

  std::vector<Value> leaves;
  std::vector<Value> buffers;
  std::vector<Value> results;

  /// From 0 to `count` - 1.
  std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(engine_()) % count; }
  bool coin() { return below(2) == 1; }
  /// One of the four dimensions, the batch's twice as often.
  std::int64_t dim() { return below(5) % 4; }
  sg::Shape dims() {
    sg::Shape chosen;
    for (int d = 0; d < 4; ++d) {
      if (coin()) chosen.push_back(d);
    }
    return chosen;
  }
  sg::Reduction reduction() { return coin() ? sg::Reduction::mean : coin() ? sg::Reduction::sum : sg::Reduction::none; }

  /// From -1 to 1, whole.
  Value constant(const sg::Shape& shape) {
    return draw<double>(shape, [&] { return static_cast<double>(engine_()) / 0x1p31 - 1; });
  }
  Value weight(const sg::Shape& shape) { return leaves.emplace_back(constant(shape).requires_grad_()); }
  Value buffer(const sg::Shape& shape) { return buffers.emplace_back(constant(shape) + 2); }

  /// Whole, or split along any dimension.
  Value data(const sg::Shape& shape) { return placed(constant(shape)); }
  Indices indices(const sg::Shape& shape, std::int64_t count) {
    return sg::cast<std::int64_t>(placed(draw<double>(shape, [&] { return static_cast<double>(below(count)); })));
  }

  /// A tensor of the shape of `x`: an earlier result, a weight or data.
  Value like(const Value& x) {
    for (const Value& earlier : results) {
      if (earlier.shape() == x.shape() && coin()) return earlier;
    }
    return coin() ? weight(x.shape()) : data(x.shape());
  }
  /// A tensor that broadcasts to the shape of `x`.
  Value operand(const Value& x) {
    sg::Shape shape = x.shape();
    for (std::int64_t& extent : shape) extent = coin() ? extent : 1;
    if (coin()) shape.erase(0);
    return coin() ? like(x) : coin() ? weight(shape) : data(shape);
  }
  /// `x` without ties, which rounding could break either way.
  Value distinct(const Value& x) { return x + constant(x.shape()); }

 private:
  template <class T, class Next>
  static Tensor<T> draw(const sg::Shape& shape, Next next) {
    std::vector<double> values(static_cast<std::size_t>(shape.numel()));
    for (double& value : values) value = next();
    return make<T>(shape, values);
  }

  Value placed(const Value& x) { return x.dim() == 0 || below(3) == 0 ? x : split_(x, dim() % x.dim()); }

  std::mt19937 engine_;
  Split split_;
};

}  // namespace test
