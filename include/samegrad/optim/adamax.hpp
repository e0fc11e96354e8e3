// Adamax: Adam on the infinity norm (Kingma and Ba, 2015).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct AdamaxOptions {
  Scalar lr = 2e-3;
  Betas betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;

  void describe(const OptionList& list) { list(betas, eps); }
};

}  // namespace optim

namespace detail {

template <class T>
struct AdamaxRule {
  using Options = optim::AdamaxOptions;
  static constexpr const char* name = "Adamax";
  static constexpr std::array state{"exp_avg", "exp_inf"};

  MovingAverage<T> first;
  T beta2, step_size, eps;

  SG_HOST_DEVICE AdamaxRule(const Options& o, std::int64_t step)
      : first(o.betas.first),
        beta2(T(o.betas.second)),
        step_size(T(o.lr / bias_correction(o.betas.first, step))),
        eps(T(o.eps)) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    s[1] = larger_of<V>(beta2 * s[1], math::fabs(grad) + eps);
    param -= step_size * first(s[0], grad) / s[1];
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Adamax)

}  // namespace samegrad
