// Adadelta (Zeiler, 2012).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct AdadeltaOptions {
  Scalar lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;

  void describe(const OptionList& list) {
    list("rho", rho, detail::up_to_one);
    list("eps", eps);
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct AdadeltaRule {
  using Options = optim::AdadeltaOptions;
  static constexpr const char* name = "Adadelta";
  static constexpr std::array state{"square_avg", "acc_delta"};

  MovingAverage<T> average;
  T lr, eps;

  SG_HOST_DEVICE AdadeltaRule(const Options& o, std::int64_t /*step*/) : average(o.rho), lr(T(o.lr)), eps(T(o.eps)) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    const V delta = math::sqrt(s[1] + eps) / math::sqrt(average(s[0], grad * grad) + eps) * grad;
    average(s[1], delta * delta);
    param -= lr * delta;
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Adadelta)

}  // namespace samegrad
