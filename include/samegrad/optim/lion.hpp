// Lion: steps by the sign of a momentum (Chen et al., 2023).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct LionOptions {
  Scalar lr = 1e-4;
  Betas betas = {0.9, 0.99};
  double weight_decay = 0;
  bool maximize = false;
  static constexpr bool decoupled_weight_decay = true;

  void describe(const OptionList& list) { list(betas); }
};

}  // namespace optim

namespace detail {

template <class T>
struct LionRule {
  using Options = optim::LionOptions;
  static constexpr const char* name = "Lion";
  static constexpr std::array state{"exp_avg"};

  MovingAverage<T> first, second;
  T lr;

  SG_HOST_DEVICE LionRule(const Options& o, std::int64_t /*step*/)
      : first(o.betas.first), second(o.betas.second), lr(T(o.lr)) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    V blend = s[0];
    first(blend, grad);
    param -= blend > 0 ? splat<V>(lr) : (blend < 0 ? splat<V>(-lr) : blend);  // zero and NaN are their own sign
    second(s[0], grad);
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Lion)

}  // namespace samegrad
