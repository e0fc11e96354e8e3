// Adagrad (Duchi, Hazan and Singer, 2011).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct AdagradOptions {
  Scalar lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;

  void describe(const OptionList& list) {
    list("lr_decay", lr_decay);
    list("initial_accumulator_value", initial_accumulator_value);
    list("eps", eps);
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct AdagradRule {
  using Options = optim::AdagradOptions;
  static constexpr const char* name = "Adagrad";
  static constexpr std::array state{"sum"};

  T lr, initial, eps;

  SG_HOST_DEVICE AdagradRule(const Options& o, std::int64_t step)
      : lr(T(o.lr / (1 + static_cast<double>(step - 1) * o.lr_decay))),
        initial(T(step == 1 ? o.initial_accumulator_value : 0)),
        eps(T(o.eps)) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    s[0] += initial + grad * grad;
    param -= lr * grad / (math::sqrt(s[0]) + eps);
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Adagrad)

}  // namespace samegrad
