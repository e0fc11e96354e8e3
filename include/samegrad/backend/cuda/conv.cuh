// Two-dimensional convolution on a GPU (see `core/conv_args.hpp`).
#pragma once

#include <array>

#include "samegrad/backend/cuda/conv_direct.cuh"
#include "samegrad/backend/cuda/cudnn.cuh"
#include "samegrad/backend/cuda/map.cuh"
#include "samegrad/backend/cuda/reduce.cuh"

namespace samegrad::detail {

template <Floating T>
SG_DETAIL_OUTLINE void conv_forward(Exec<Cuda> on, const ConvForwardArgs<T>& args) {
  const cuda::ConvSizes sizes(args.shape);
  const Index channels = args.shape.out_channels;
  // cuDNN adds to the bias before it rounds.
  if (args.bias != nullptr) {
    cuda::copy(on.device, sizeof(T), {sizes.output / channels, channels}, Strided{args.output, {channels, 1}},
               Strided{const_cast<T*>(args.bias), {0, 1}});
  }
  if (!cuda::run_cudnn<cuda::ForwardPass>(on.device, args.shape, args.input, sizes.input, args.weight, sizes.weight,
                                          args.bias != nullptr ? 1 : 0, args.output)) {
    for_each(on, sizes.output, cuda::DirectForward<T>{args});
  }
}

template <Floating T>
SG_DETAIL_OUTLINE void conv_backward_input(Exec<Cuda> on, const ConvBackwardInputArgs<T>& args) {
  const cuda::ConvSizes sizes(args.shape);
  if (!cuda::run_cudnn<cuda::BackwardInputPass>(on.device, args.shape, args.weight, sizes.weight, args.grad_output,
                                                sizes.output, 0, args.grad_input)) {
    for_each(on, sizes.input, cuda::DirectBackwardInput<T>{args});
  }
}

template <Floating T>
SG_DETAIL_OUTLINE void conv_backward_weight(Exec<Cuda> on, const ConvBackwardWeightArgs<T>& args) {
  const cuda::ConvSizes sizes(args.shape);
  if (!cuda::run_cudnn<cuda::BackwardWeightPass>(on.device, args.shape, args.input, sizes.input, args.grad_output,
                                                 sizes.output, 0, args.grad_weight, args.exact_in_tf32)) {
    for_each(on, sizes.weight, cuda::DirectBackwardWeight<T>{args});
  }
  if (args.grad_bias == nullptr) return;
  const Index channels = args.shape.out_channels;
  std::array operands{Strided{args.grad_bias, {0, 1}}, Strided{const_cast<T*>(args.grad_output), {channels, 1}}};
  reduce(on, SumReducer<Wide<T>, T>{}, CopyFunctor<T>{}, {sizes.output / channels, channels}, 1U, operands);
}

}  // namespace samegrad::detail
