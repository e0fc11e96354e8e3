// `interpolate` as a layer.
#pragma once

#include "samegrad/nn/module.hpp"
#include "samegrad/ops/interpolate.hpp"

namespace samegrad::nn {

/// Resizes [N, C, ...]: `Upsample<P, D> twice{{.scale_factor = 2}}`.
template <class P, class D>
struct Upsample final {
  InterpolateOptions options;
  SG_MODULE(options)

  Activation<P, D> forward(const Activation<P, D>& x) const { return interpolate(x, options); }
};

}  // namespace samegrad::nn
