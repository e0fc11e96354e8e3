// NAdam: Adam with Nesterov momentum (Dozat, 2016).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct NAdamOptions {
  Scalar lr = 2e-3;
  Betas betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum_decay = 4e-3;
  bool decoupled_weight_decay = false;
  bool maximize = false;

  void describe(const OptionList& list) {
    list(betas, eps);
    list("momentum_decay", momentum_decay);
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct NAdamRule {
  using Options = optim::NAdamOptions;
  static constexpr const char* name = "NAdam";
  static constexpr std::array state{"exp_avg", "exp_avg_sq"};
  static constexpr const char* scalar_state = "mu_product";

  MovingAverage<T> first, second;
  T correction, eps, grad_step, average_step;

  SG_HOST_DEVICE static double momentum(const Options& o, std::int64_t step) {
    return o.betas.first * (1 - 0.5 * math::pow(0.96, static_cast<double>(step) * o.momentum_decay));
  }

  SG_HOST_DEVICE NAdamRule(const Options& o, std::int64_t step, double& product)
      : first(o.betas.first),
        second(o.betas.second),
        correction(T(1 / math::sqrt(bias_correction(o.betas.second, step)))),
        eps(T(o.eps)) {
    const double now = momentum(o, step);
    const double next = momentum(o, step + 1);
    product = step == 1 ? now : product * now;
    grad_step = T(o.lr * (1 - now) / (1 - product));
    average_step = T(o.lr * next / (1 - product * next));
  }

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    const V spread = math::sqrt(second(s[1], grad * grad)) * correction + eps;
    param -= (grad_step * grad + average_step * first(s[0], grad)) / spread;
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(NAdam)

}  // namespace samegrad
