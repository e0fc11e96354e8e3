// The fully connected layer.
#pragma once

#include <cstdint>
#include <string>

#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/linear.hpp"

namespace samegrad::nn {

struct LinearOptions {
  bool bias = true;
};

/// Maps [..., in_features] to [..., out_features]. `weight` is [out_features, in_features].
template <class P, class D>
struct Linear final {
  Parameter<P, D> weight;
  Parameter<P, D> bias;
  std::int64_t in_features;
  std::int64_t out_features;
  SG_MODULE(weight, bias, in_features, out_features)

  Linear(detail::Count inputs, detail::Count outputs, LinearOptions options = {})
      : weight(detail::new_parameter<P, D>("Linear", Shape{outputs.value, inputs.value})),
        bias(detail::new_parameter<P, D>("Linear", outputs.value, options.bias)),
        in_features(inputs.value),
        out_features(outputs.value) {
    reset_parameters();
  }

  void reset_parameters() { detail::reset_product(weight, bias); }

  Activation<P, D> forward(const Activation<P, D>& x) const {
    return linear(x, cast<Compute<P>>(weight), detail::cast_if_present<Compute<P>>(bias));
  }

  std::string extra_repr() const {
    return detail::text(in_features, ", ", out_features, detail::unless_usual("bias", bias.defined(), true));
  }
};

}  // namespace samegrad::nn
