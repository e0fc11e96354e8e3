// Dropout layers, which do nothing after `eval()`.
#pragma once

#include <string>

#include "samegrad/nn/module.hpp"
#include "samegrad/ops/dropout.hpp"

namespace samegrad::nn {

/// Zeroes each element with probability `p`, and divides the others by 1 - p.
template <class P, class D>
struct Dropout final {
  double p = 0.5;
  Mode mode;
  SG_MODULE(p, mode)

  Dropout() = default;
  explicit Dropout(double probability) : p(probability) { detail::check_dropout_rate("Dropout", p); }

  Activation<P, D> forward(const Activation<P, D>& x) const { return dropout(x, p, mode.training); }
  std::string extra_repr() const { return detail::text(p); }
};

/// The same for whole channels of [N, C, H, W].
template <class P, class D>
struct Dropout2d final {
  double p = 0.5;
  Mode mode;
  SG_MODULE(p, mode)

  Dropout2d() = default;
  explicit Dropout2d(double probability) : p(probability) { detail::check_dropout_rate("Dropout2d", p); }

  Activation<P, D> forward(const Activation<P, D>& x) const { return dropout2d(x, p, mode.training); }
  std::string extra_repr() const { return detail::text(p); }
};

}  // namespace samegrad::nn
