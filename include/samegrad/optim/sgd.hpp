// Stochastic gradient descent, with momentum as in Sutskever et al., 2013.
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct SgdOptions {
  Scalar lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  void describe(const OptionList& list) {
    list("momentum", momentum);
    list("dampening", dampening, detail::up_to_one);
    list("nesterov", nesterov);
    if (nesterov && (momentum == 0 || dampening != 0)) {
      detail::fail("Sgd", "nesterov needs momentum above 0 and no dampening, got ", momentum, " and ", dampening);
    }
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct SgdRule {
  using Options = optim::SgdOptions;
  static constexpr const char* name = "Sgd";
  static constexpr std::array state{"momentum_buffer"};
  static bool uses(const Options& o, int /*state*/) { return o.momentum != 0; }

  T lr, momentum, weight;
  bool nesterov;

  SG_HOST_DEVICE SgdRule(const Options& o, std::int64_t step)
      : lr(T(o.lr)),
        momentum(T(o.momentum)),
        weight(T(step == 1 || o.momentum == 0 ? 1 : 1 - o.dampening)),
        nesterov(o.nesterov) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    s[0] = momentum * s[0] + weight * grad;
    param -= lr * (nesterov ? grad + momentum * s[0] : s[0]);
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Sgd)

}  // namespace samegrad
