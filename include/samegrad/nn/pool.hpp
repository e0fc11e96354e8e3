// Pooling layers. `ops/pool.hpp` has their functions and options.
#pragma once

#include <concepts>
#include <string>
#include <utility>

#include "samegrad/expr/activations.hpp"
#include "samegrad/nn/weights.hpp"
#include "samegrad/ops/pool.hpp"

namespace samegrad {
namespace detail {

template <int N, class Options>
std::string describe_pool(Spatial<N> kernel_size, const Options& options) {
  return text(kernel_size, unless_usual("stride", options.stride, same_as_kernel),
              unless_usual("padding", options.padding, 0), unless_usual("ceil_mode", options.ceil_mode, false));
}

}  // namespace detail

namespace nn {

template <class P, class D, int N>
struct MaxPool final {
  static constexpr const char* samegrad_name = N == 1 ? "MaxPool1d" : "MaxPool2d";

  Spatial<N> kernel_size;
  MaxPoolOptions<N> options;
  SG_MODULE(kernel_size, options)

  explicit MaxPool(Spatial<N> kernel, const MaxPoolOptions<N>& chosen = {}) : kernel_size(kernel), options(chosen) {
    detail::check_pooling(detail::max_pooling(kernel_size, options));
  }
  MaxPool(Spatial<N> kernel, Spatial<N> stride, Spatial<N> padding = 0)
      : MaxPool(kernel, MaxPoolOptions<N>{stride, padding}) {}

  Activation<P, D> forward(const Activation<P, D>& x) const {
    return detail::pool<true>(x, detail::max_pooling(kernel_size, options));
  }
  /// A temporary `relu(x)` stays unevaluated, for pooling to reorder.
  template <detail::IsRelu X>
  requires std::same_as<detail::TensorOf<X>, Activation<P, D>> Activation<P, D> forward(X&& x)
  const { return detail::pool<true>(std::forward<X>(x), detail::max_pooling(kernel_size, options)); }

  std::string extra_repr() const {
    return detail::describe_pool(kernel_size, options) + detail::unless_usual("dilation", options.dilation, 1);
  }
};

template <class P, class D, int N>
struct AvgPool final {
  static constexpr const char* samegrad_name = N == 1 ? "AvgPool1d" : "AvgPool2d";

  Spatial<N> kernel_size;
  AvgPoolOptions<N> options;
  SG_MODULE(kernel_size, options)

  explicit AvgPool(Spatial<N> kernel, const AvgPoolOptions<N>& chosen = {}) : kernel_size(kernel), options(chosen) {
    detail::check_pooling(detail::average_pooling(kernel_size, options));
  }
  AvgPool(Spatial<N> kernel, Spatial<N> stride, Spatial<N> padding = 0)
      : AvgPool(kernel, AvgPoolOptions<N>{stride, padding}) {}

  Activation<P, D> forward(const Activation<P, D>& x) const {
    return detail::pool<false>(x, detail::average_pooling(kernel_size, options));
  }

  std::string extra_repr() const { return detail::describe_pool(kernel_size, options); }
};

template <class P, class D, int N>
struct AdaptiveAvgPool final {
  static constexpr const char* samegrad_name = N == 1 ? "AdaptiveAvgPool1d" : "AdaptiveAvgPool2d";

  Spatial<N> output_size;
  SG_MODULE(output_size)

  explicit AdaptiveAvgPool(Spatial<N> size) : output_size(size) { detail::check_pooling(pooling()); }

  Activation<P, D> forward(const Activation<P, D>& x) const { return detail::pool<false>(x, pooling()); }
  std::string extra_repr() const { return to_string(output_size); }

 private:
  detail::Pooling pooling() const { return detail::adaptive_pooling(samegrad_name, output_size); }
};

template <class P, class D, int N>
struct AdaptiveMaxPool final {
  static constexpr const char* samegrad_name = N == 1 ? "AdaptiveMaxPool1d" : "AdaptiveMaxPool2d";

  Spatial<N> output_size;
  SG_MODULE(output_size)

  explicit AdaptiveMaxPool(Spatial<N> size) : output_size(size) { detail::check_pooling(pooling()); }

  Activation<P, D> forward(const Activation<P, D>& x) const { return detail::pool<true>(x, pooling()); }
  std::string extra_repr() const { return to_string(output_size); }

 private:
  detail::Pooling pooling() const { return detail::adaptive_pooling(samegrad_name, output_size); }
};

template <class P, class D>
using MaxPool1d = MaxPool<P, D, 1>;
template <class P, class D>
using MaxPool2d = MaxPool<P, D, 2>;
template <class P, class D>
using AvgPool1d = AvgPool<P, D, 1>;
template <class P, class D>
using AvgPool2d = AvgPool<P, D, 2>;
template <class P, class D>
using AdaptiveAvgPool1d = AdaptiveAvgPool<P, D, 1>;
template <class P, class D>
using AdaptiveAvgPool2d = AdaptiveAvgPool<P, D, 2>;
template <class P, class D>
using AdaptiveMaxPool1d = AdaptiveMaxPool<P, D, 1>;
template <class P, class D>
using AdaptiveMaxPool2d = AdaptiveMaxPool<P, D, 2>;

}  // namespace nn
}  // namespace samegrad
