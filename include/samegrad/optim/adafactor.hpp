// Adafactor: second moments kept as a row and a column for each matrix (Shazeer and Stern, 2018), in PyTorch's form.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>

#include "samegrad/ops/reduce_statistics.hpp"
#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct AdafactorOptions {
  struct Eps {
    double first;   ///< the least root of a second moment; 0 stands for the dtype's epsilon
    double second;  ///< the least size that a parameter is taken to have
  };

  Scalar lr = 1e-2;
  double beta2_decay = -0.8;
  Eps eps = {0, 1e-3};
  double d = 1;
  double weight_decay = 0;
  bool maximize = false;
  static constexpr bool decoupled_weight_decay = true;

  void describe(const OptionList& list) {
    list("beta2_decay", beta2_decay, {detail::finite.low, 0, true});
    list("eps1", eps.first);
    list("eps2", eps.second);
    list("d", d, {1});
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct AdafactorRule {
  using Options = optim::AdafactorOptions;
  static constexpr const char* name = "Adafactor";
  static constexpr std::array state{"variance", "row_var", "col_var"};
  static constexpr bool refines = true;

  static std::optional<Shape> state_shape(const Shape& shape, int k) {
    if ((shape.rank() < 2) != (k == 0)) return std::nullopt;
    return k == 0 ? shape : with_extent(shape, shape.rank() - k, 1);
  }

  double rate, least_size, most_rms;

  SG_HOST_DEVICE AdafactorRule(const Options& o, std::int64_t step)
      : rate(-larger_of(-o.lr, -1 / math::sqrt(static_cast<double>(step)))), least_size(o.eps.second), most_rms(o.d) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V direction(const V& /*param*/, const V& grad, V* /*state*/) const {
    return grad;
  }

  template <class D>
  static void refine(const Options& o, const Refinement<T, D>& work) {
    using Values = Tensor<T, D>;
    const Values& grad = work.direction;
    const Values weight = where(work.skipped(), 0, pow(cast<T>(work.step()), o.beta2_decay));
    const auto average = [&](std::size_t k, const Values& value) {
      const Values old = work.state(k);
      return old.copy_(old + weight * (value - old));
    };
    const double eps = o.eps.first != 0 ? o.eps.first : std::numeric_limits<T>::epsilon();
    if (grad.dim() < 2) {
      grad.copy_(grad / sqrt(maximum(average(0, grad * grad), eps * eps)));
      return;
    }
    const Values rows = average(1, mean(grad * grad, -1, true));
    const Values columns = average(2, mean(grad * grad, -2, true));
    const Values shares = rows / maximum(mean(rows, -2, true), eps);
    grad.copy_(grad / sqrt(maximum(shares * columns, eps * eps)));
  }

  SG_HOST_DEVICE double length(double param_norm, double direction_norm, double elements) const {
    const double root = math::sqrt(elements);
    return rate * larger_of(least_size, param_norm / root) / larger_of(1.0, direction_norm / (root * most_rms));
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Adafactor)

}  // namespace samegrad
