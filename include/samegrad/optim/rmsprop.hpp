// RMSprop (Tieleman and Hinton, 2012), and its centred form (Graves, 2013).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct RMSpropOptions {
  Scalar lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;

  void describe(const OptionList& list) {
    list("alpha", alpha, detail::up_to_one);
    list("eps", eps);
    list("momentum", momentum);
    list("centered", centered);
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct RMSpropRule {
  using Options = optim::RMSpropOptions;
  static constexpr const char* name = "RMSprop";
  static constexpr std::array state{"square_avg", "momentum_buffer", "grad_avg"};
  static bool uses(const Options& o, int k) { return k == 0 || (k == 1 ? o.momentum != 0 : o.centered); }

  MovingAverage<T> average;
  T lr, eps, momentum;
  bool centered;

  SG_HOST_DEVICE RMSpropRule(const Options& o, std::int64_t /*step*/)
      : average(o.alpha), lr(T(o.lr)), eps(T(o.eps)), momentum(T(o.momentum)), centered(o.centered) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    V variance = average(s[0], grad * grad);
    if (centered) {
      // Under a steady gradient, rounding can take the difference below zero.
      const V mean = average(s[2], grad);
      variance = larger_of<V>(V{}, variance - mean * mean);
    }
    s[1] = momentum * s[1] + grad / (math::sqrt(variance) + eps);
    param -= lr * s[1];
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(RMSprop)

}  // namespace samegrad
