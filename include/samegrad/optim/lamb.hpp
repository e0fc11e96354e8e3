// LAMB: Adam's direction, at a length set by each tensor's own norm (You et al., 2020).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct LambOptions {
  Scalar lr = 1e-3;
  Betas betas = {0.9, 0.999};
  double eps = 1e-6;
  double weight_decay = 1e-2;
  bool maximize = false;

  void describe(const OptionList& list) { list(betas, eps); }
};

}  // namespace optim

namespace detail {

template <class T>
struct LambRule {
  using Options = optim::LambOptions;
  static constexpr const char* name = "Lamb";
  static constexpr std::array state{"exp_avg", "exp_avg_sq"};
  static constexpr bool decays_itself = true;

  MovingAverage<T> first, second;
  T first_correction, second_correction, eps, weight_decay;
  double lr;

  SG_HOST_DEVICE LambRule(const Options& o, std::int64_t step)
      : first(o.betas.first),
        second(o.betas.second),
        first_correction(T(1 / bias_correction(o.betas.first, step))),
        second_correction(T(1 / math::sqrt(bias_correction(o.betas.second, step)))),
        eps(T(o.eps)),
        weight_decay(T(o.weight_decay)),
        lr(o.lr) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V direction(const V& param, const V& grad, V* s) const {
    const V spread = math::sqrt(second(s[1], grad * grad)) * second_correction + eps;
    return first(s[0], grad) * first_correction / spread + weight_decay * param;
  }

  SG_HOST_DEVICE double length(double param_norm, double direction_norm, double /*elements*/) const {
    return param_norm > 0 && direction_norm > 0 ? lr * param_norm / direction_norm : lr;
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Lamb)

}  // namespace samegrad
