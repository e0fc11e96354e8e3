// RAdam: Adam with its early variance rectified (Liu et al., 2020).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct RAdamOptions {
  Scalar lr = 1e-3;
  Betas betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;
  bool maximize = false;

  void describe(const OptionList& list) { list(betas, eps); }
};

}  // namespace optim

namespace detail {

template <class T>
struct RAdamRule {
  using Options = optim::RAdamOptions;
  static constexpr const char* name = "RAdam";
  static constexpr std::array state{"exp_avg", "exp_avg_sq"};

  MovingAverage<T> first, second;
  T eps, step_size;
  bool adaptive;  // false while the second moment rests on too few values

  SG_HOST_DEVICE RAdamRule(const Options& o, std::int64_t step)
      : first(o.betas.first), second(o.betas.second), eps(T(o.eps)) {
    const double correction = bias_correction(o.betas.second, step);
    const double limit = 2 / (1 - o.betas.second) - 1;
    const double rho = limit - 2 * static_cast<double>(step) * (1 - correction) / correction;
    adaptive = rho > 5;
    const double variance =
        adaptive ? correction * (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho) : 1;
    step_size = T(o.lr * math::sqrt(variance) / bias_correction(o.betas.first, step));
  }

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    const V change = step_size * first(s[0], grad);
    second(s[1], grad * grad);
    param -= adaptive ? change / (math::sqrt(s[1]) + eps) : change;
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(RAdam)

}  // namespace samegrad
