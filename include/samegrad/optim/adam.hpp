// Adam (Kingma and Ba, 2015), AdamW (Loshchilov and Hutter, 2019) and their AMSGrad forms (Reddi et al., 2018).
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

struct AdamOptions {
  Scalar lr = 1e-3;
  Betas betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;

  void describe(const OptionList& list) {
    list(betas, eps);
    list("amsgrad", amsgrad);
  }
};

struct AdamWOptions {
  Scalar lr = 1e-3;
  Betas betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
  static constexpr bool decoupled_weight_decay = true;

  void describe(const OptionList& list) {
    list(betas, eps);
    list("amsgrad", amsgrad);
  }
};

}  // namespace optim

namespace detail {

template <class T, class AnyOptions>
struct AdamFamily {
  using Options = AnyOptions;
  static constexpr const char* name = std::same_as<Options, optim::AdamOptions> ? "Adam" : "AdamW";
  static constexpr std::array state{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  static bool uses(const Options& o, int k) { return k < 2 || o.amsgrad; }

  MovingAverage<T> first, second;
  T step_size, correction, eps;

  SG_HOST_DEVICE AdamFamily(const Options& o, std::int64_t step)
      : first(o.betas.first),
        second(o.betas.second),
        step_size(T(o.lr / bias_correction(o.betas.first, step))),
        correction(T(1 / math::sqrt(bias_correction(o.betas.second, step)))),
        eps(T(o.eps)) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(V& param, const V& grad, V* s) const {
    s[2] = larger_of(s[2], second(s[1], grad * grad));  // without amsgrad, s[2] reads as zero
    param -= step_size * first(s[0], grad) / math::fma(math::sqrt(s[2]), splat<V>(correction), splat<V>(eps));
  }
};

template <class T>
using AdamRule = AdamFamily<T, optim::AdamOptions>;
template <class T>
using AdamWRule = AdamFamily<T, optim::AdamWOptions>;

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Adam)
SG_DETAIL_NAMED_OPTIMIZER(AdamW)

}  // namespace samegrad
