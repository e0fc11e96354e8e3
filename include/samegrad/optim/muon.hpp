// Muon: each matrix's momentum, orthogonalised by Newton-Schulz iterations (Jordan et al., 2024).
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "samegrad/ops/linear.hpp"
#include "samegrad/ops/reduce_statistics.hpp"
#include "samegrad/optim/moments.hpp"
#include "samegrad/optim/optimizer.hpp"

namespace samegrad {
namespace optim {

/// How Muon's rate depends on a matrix's rows r and columns c.
enum class AdjustLr : std::uint8_t {
  original,            ///< times sqrt(max(1, r / c))
  match_rms_adamw,     ///< times 0.2 sqrt(max(r, c)), so that AdamW's rates carry over
  spectral_unclamped,  ///< times sqrt(r / c)
};

struct MuonOptions {
  /// Each iteration takes a singular value x to a x + b x^3 + c x^5.
  struct Coefficients {
    double a;
    double b;
    double c;
  };

  Scalar lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  Coefficients ns_coefficients = {3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  int ns_steps = 5;
  AdjustLr adjust_lr_fn = AdjustLr::original;
  static constexpr bool decoupled_weight_decay = true;

  void describe(const OptionList& list) {
    list("momentum", momentum, detail::below_one);
    list("nesterov", nesterov);
    list("ns_a", ns_coefficients.a, detail::finite);
    list("ns_b", ns_coefficients.b, detail::finite);
    list("ns_c", ns_coefficients.c, detail::finite);
    list("eps", eps);
    list("ns_steps", ns_steps, {0, 100});
    list("adjust_lr_fn", adjust_lr_fn, {0, 2, true});
  }
};

}  // namespace optim

namespace detail {

template <class T>
struct MuonRule {
  using Options = optim::MuonOptions;
  static constexpr const char* name = "Muon";
  static constexpr std::array state{"momentum_buffer"};
  static constexpr bool matrices_only = true;
  static constexpr bool refines = true;

  MovingAverage<T> average;
  bool nesterov;
  double lr;

  SG_HOST_DEVICE MuonRule(const Options& o, std::int64_t /*step*/)
      : average(o.momentum), nesterov(o.nesterov), lr(o.lr) {}

  template <class V>
  SG_HOST_DEVICE SG_DETAIL_INLINE V direction(const V& /*param*/, const V& grad, V* s) const {
    V momentum = average(s[0], grad);
    return nesterov ? average(momentum, grad) : momentum;
  }

  template <class D>
  static void refine(const Options& o, const Refinement<T, D>& work) {
    const auto rows = static_cast<double>(work.direction.size(0));
    const auto columns = static_cast<double>(work.direction.size(1));
    // The wide way round has the smaller Gram matrix.
    const Tensor<T, D> wide = rows > columns ? work.direction.t() : work.direction;
    const auto [a, b, c] = o.ns_coefficients;
    Tensor<T, D> x = wide / maximum(norm(wide), o.eps);
    for (int i = 0; i < o.ns_steps; ++i) {
      const Tensor<T, D> gram = matmul(x, x.t());
      x = a * x + matmul(b * gram + c * matmul(gram, gram), x);
    }
    const double square = o.adjust_lr_fn == optim::AdjustLr::match_rms_adamw ? 0.04 * std::max(rows, columns)
                          : o.adjust_lr_fn == optim::AdjustLr::original      ? std::max(1.0, rows / columns)
                                                                             : rows / columns;
    wide.copy_(std::sqrt(square) * x);
  }

  SG_HOST_DEVICE double length(double /*param_norm*/, double /*direction_norm*/, double /*elements*/) const {
    return lr;
  }
};

}  // namespace detail

SG_DETAIL_NAMED_OPTIMIZER(Muon)

}  // namespace samegrad
