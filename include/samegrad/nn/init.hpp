// PyTorch's initialisers. Each overwrites a tensor, even one that needs a gradient, and returns it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "samegrad/ops/arguments.hpp"
#include "samegrad/tensor/random.hpp"

namespace samegrad {
namespace nn::init {

/// What follows a layer. Convolutions count as `linear`.
enum class Nonlinearity : std::uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };

/// `in` keeps the variance of activations, and `out` that of gradients.
enum class Fan : std::uint8_t { in, out };

struct KaimingOptions {
  double a = 0;  ///< the negative slope of `leaky_relu`
  Fan mode = Fan::in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

/// The factor on a weight's deviation that makes up for `nonlinearity`.
inline double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01) {
  // clang-format off
  switch (nonlinearity) {
    case Nonlinearity::tanh: return 5.0 / 3;
    case Nonlinearity::relu: return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu: return std::sqrt(2 / (1 + detail::math::rounded_product(negative_slope, negative_slope)));
    case Nonlinearity::selu: return 0.75;
    default: return 1;
  }
  // clang-format on
}

}  // namespace nn::init

namespace detail {

inline void check_weight_rank(const char* op, const Shape& shape) {
  if (shape.rank() < 2) fail(op, "the tensor must have at least 2 dimensions, and has the shape ", shape);
}

/// The inputs or outputs of each unit of a weight [out, in, ...]. At least 1, so that an empty weight is no exception.
inline double fan_of(const char* op, const Shape& shape, nn::init::Fan fan) {
  check_weight_rank(op, shape);
  return static_cast<double>(
      std::max<Index>(shape[fan == nn::init::Fan::in ? 1 : 0] * product(shape, 2, shape.rank()), 1));
}

inline double xavier_deviation(const char* op, const Shape& shape, double gain) {
  return gain * std::sqrt(2 / (fan_of(op, shape, nn::init::Fan::in) + fan_of(op, shape, nn::init::Fan::out)));
}

inline double kaiming_deviation(const char* op, const Shape& shape, const nn::init::KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan_of(op, shape, options.mode));
}

SG_HOST_DEVICE inline double normal_probability(double z) { return math::erfc(-z * 0.7071067811865476) / 2; }

/// Its inverse: Abramowitz and Stegun's 26.2.22, refined by Halley's method.
SG_HOST_DEVICE inline double normal_quantile(double p) {
  const double tail = std::fmax(std::fmin(p, 1 - p), 1e-300);
  const double t = std::sqrt(-2 * math::log(tail));
  double z = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t;
  for (int i = 0; i < 2; ++i) {
    const double step = (normal_probability(z) - tail) * 2.5066282746310002 * math::exp(z * z / 2);
    z -= step / (1 + z * step / 2);
  }
  return p > 0.5 ? -z : z;
}

/// A normal distribution between two values, whose cumulative probabilities are `first` and `last`.
template <class T>
struct TruncatedNormalDistribution {
  double mean;
  double deviation;
  double low;
  double high;
  double first;
  double last;

  SG_HOST_DEVICE void operator()(RandomBlock block, T* pair) const {
    for (int i = 0; i < 2; ++i) {
      const double z = normal_quantile(first + (last - first) * unit_interval(block.wide(i)));
      pair[i] = static_cast<T>(std::fmin(std::fmax(mean + deviation * z, low), high));
    }
  }
};

/// Gram and Schmidt's process on rows of `length`. A second pass removes what rounding left in the first.
SG_DETAIL_UNFUSED_KERNEL inline void orthonormalise(std::vector<double>& rows, Index length, double gain) {
  const auto dot = [&](auto a, auto b) {
    double sum = 0;
    for (Index i = 0; i < length; ++i) sum += a[i] * b[i];
    return sum;
  };
  for (auto row = rows.begin(); row != rows.end(); row += length) {
    for (int pass = 0; pass < 2; ++pass) {
      for (auto earlier = rows.begin(); earlier != row; earlier += length) {
        const double overlap = dot(row, earlier);
        for (Index i = 0; i < length; ++i) row[i] -= overlap * earlier[i];
      }
    }
    const double norm = std::sqrt(dot(row, row));
    for (Index i = 0; i < length; ++i) row[i] /= norm;
  }
  for (double& value : rows) value *= gain;
}

}  // namespace detail

namespace nn::init {

template <class T, class D, detail::Number S>
Tensor<T, D> constant_(const Tensor<T, D>& tensor, S value) {
  const NoGrad no_grad;
  return tensor.fill_(value);
}

template <class T, class D>
Tensor<T, D> zeros_(const Tensor<T, D>& tensor) {
  return constant_(tensor, 0);
}

template <class T, class D>
Tensor<T, D> ones_(const Tensor<T, D>& tensor) {
  return constant_(tensor, 1);
}

template <class T, class D>
Tensor<T, D> uniform_(const Tensor<T, D>& tensor, double a = 0, double b = 1) {
  const NoGrad no_grad;
  return tensor.uniform_(a, b);
}

template <class T, class D>
Tensor<T, D> normal_(const Tensor<T, D>& tensor, double mean = 0, double std = 1) {
  const NoGrad no_grad;
  return tensor.normal_(mean, std);
}

/// Normal, but only from `a` to `b`, which are values and not numbers of deviations.
template <class T, class D>
Tensor<T, D> trunc_normal_(const Tensor<T, D>& tensor, double mean = 0, double std = 1, double a = -2, double b = 2) {
  const char* op = "trunc_normal_";
  if (!(std > 0 && a < b)) detail::fail(op, "std must be positive and a less than b, got ", std, ", ", a, " and ", b);
  // Probabilities keep their precision only in the lower tail, so a range above the mean is mirrored.
  const double deviation = a > mean ? -std : std;
  const detail::TruncatedNormalDistribution<T> distribution{mean,
                                                            deviation,
                                                            a,
                                                            b,
                                                            detail::normal_probability((a - mean) / deviation),
                                                            detail::normal_probability((b - mean) / deviation)};
  const NoGrad no_grad;
  return tensor.copy_(detail::draw<T, D>(op, array_of(tensor), distribution));
}

/// The identity matrix, which need not be square.
template <class T, class D>
Tensor<T, D> eye_(const Tensor<T, D>& tensor) {
  if (tensor.dim() != 2) detail::fail("eye_", "the tensor must be a matrix, and has the shape ", tensor.shape());
  const NoGrad no_grad;
  const std::int64_t size = std::min(tensor.size(0), tensor.size(1));
  tensor.zero_().narrow(0, 0, size).narrow(1, 0, size).copy_(eye<T>(size, tensor.device()));
  return tensor;
}

/// The filters of a convolution that copies as many channels as it can, in each of its `groups`.
template <class T, class D>
Tensor<T, D> dirac_(const Tensor<T, D>& tensor, std::int64_t groups = 1) {
  if (tensor.dim() < 3 || groups < 1 || tensor.size(0) % groups != 0) {
    detail::fail("dirac_", "the tensor must be [out, in, ...] with out a multiple of the ", groups, " groups, got ",
                 tensor.shape());
  }
  Tensor<T, D> centre = zeros_(tensor).detach();
  while (centre.dim() > 2) centre = centre.select(2, centre.size(2) / 2);
  for (const Tensor<T, D>& group : centre.chunk(groups)) eye_(group);
  return tensor;
}

// The rest take a weight [out, in, ...].

/// Glorot and Bengio (2010).
template <class T, class D>
Tensor<T, D> xavier_uniform_(const Tensor<T, D>& tensor, double gain = 1) {
  const double bound = std::numbers::sqrt3 * detail::xavier_deviation("xavier_uniform_", tensor.shape(), gain);
  return uniform_(tensor, -bound, bound);
}

template <class T, class D>
Tensor<T, D> xavier_normal_(const Tensor<T, D>& tensor, double gain = 1) {
  return normal_(tensor, 0, detail::xavier_deviation("xavier_normal_", tensor.shape(), gain));
}

/// He, Zhang, Ren and Sun (2015).
template <class T, class D>
Tensor<T, D> kaiming_uniform_(const Tensor<T, D>& tensor, const KaimingOptions& options = {}) {
  const double bound = std::numbers::sqrt3 * detail::kaiming_deviation("kaiming_uniform_", tensor.shape(), options);
  return uniform_(tensor, -bound, bound);
}

template <class T, class D>
Tensor<T, D> kaiming_normal_(const Tensor<T, D>& tensor, const KaimingOptions& options = {}) {
  return normal_(tensor, 0, detail::kaiming_deviation("kaiming_normal_", tensor.shape(), options));
}

/// Orthogonal rows of length `gain`, or columns if those are fewer (Saxe, McClelland and Ganguli, 2014).
template <class T, class D>
Tensor<T, D> orthogonal_(const Tensor<T, D>& tensor, double gain = 1) {
  detail::check_weight_rank("orthogonal_", tensor.shape());
  if (tensor.numel() == 0) return tensor;
  const std::int64_t rows = tensor.size(0);
  const std::int64_t length = std::max(rows, tensor.numel() / rows);
  std::vector<double> values = randn<double>(tensor.shape()).to_vector();
  detail::orthonormalise(values, length, gain);
  const Tensor<T, D> basis = cast<T>(samegrad::tensor<double>(values, tensor.device())).reshape({-1, length});
  const NoGrad no_grad;
  return tensor.copy_((basis.size(0) == rows ? basis : basis.t()).reshape(tensor.shape()));
}

}  // namespace nn::init
}  // namespace samegrad
