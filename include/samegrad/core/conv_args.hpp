// What every back end's `conv_forward`, `conv_backward_input` and `conv_backward_weight` are given.
// Activations are dense NHWC and weights dense OHWI: [out_channels, kernel height, kernel width, in_channels / groups].
// Results are overwritten, even for an empty batch. 16-bit types add in float and round once.
#pragma once

#include "samegrad/core/config.hpp"
#include "samegrad/core/dtype.hpp"

namespace samegrad::detail {

/// A convolution along one spatial dimension.
struct ConvAxis {
  Index input = 1;
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;  ///< zeros at each end
  Index dilation = 1;

  SG_HOST_DEVICE constexpr Index output() const {
    return (input + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
  }
};

/// The caller has checked that all but `batch` are positive, outputs included, and that `groups` divides the channels.
struct ConvShape {
  Index batch = 0;
  Index in_channels = 1;
  Index out_channels = 1;
  Index groups = 1;
  ConvAxis height = {};
  ConvAxis width = {};
};

template <class T>
struct ConvForwardArgs {
  ConvShape shape = {};
  const T* input = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;  ///< `out_channels` values, or null
  T* output = nullptr;
};

template <class T>
struct ConvBackwardInputArgs {
  ConvShape shape = {};
  const T* grad_output = nullptr;
  const T* weight = nullptr;
  T* grad_input = nullptr;
};

template <class T>
struct ConvBackwardWeightArgs {
  ConvShape shape = {};
  const T* input = nullptr;
  const T* grad_output = nullptr;
  T* grad_weight = nullptr;
  T* grad_bias = nullptr;      ///< null if not wanted
  bool exact_in_tf32 = false;  ///< the sources were widened from 16 bits, so TF32 would round none of them
};

}  // namespace samegrad::detail
