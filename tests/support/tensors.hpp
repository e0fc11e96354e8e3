// Making and checking tensors on the device under test: Cuda where SG_TEST_CUDA is defined, and otherwise Cpu.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "samegrad/samegrad.hpp"
#include "support/fixture.hpp"
#include "support/test.hpp"

#ifdef SG_TEST_CUDA
#include "samegrad/cuda.cuh"
#endif

namespace test {

#ifdef SG_TEST_CUDA
using Device = sg::Cuda;

inline const auto skip_without_gpu =
    reason_to_skip_all = []() -> const char* { return sg::cuda::device_count() > 0 ? nullptr : "there is no GPU"; };
#else
using Device = sg::Cpu;
#endif

template <class T>
using Tensor = sg::Tensor<T, Device>;
template <class T>
using Tensors = std::vector<Tensor<T>>;
template <class T>
using Function = std::function<Tensor<T>(const Tensors<T>&)>;

/// What a few operations in `T` may lose. Integers must be equal.
template <class T>
inline constexpr Tolerance tolerance_of = std::is_same_v<T, double>     ? Tolerance{1e-9, 1e-9}
                                          : std::is_same_v<T, float>    ? Tolerance{1e-5, 1e-5}
                                          : std::is_same_v<T, sg::f16>  ? Tolerance{2e-3, 2e-3}
                                          : std::is_same_v<T, sg::bf16> ? Tolerance{1.6e-2, 1.6e-2}
                                                                        : Tolerance{};

/// `make<float>({2, 2}, {1, 2, 3, 4})`
template <class T>
Tensor<T> make(const sg::Shape& shape, const std::vector<double>& values) {
  std::vector<T> converted;
  converted.reserve(values.size());
  for (const double value : values) converted.push_back(static_cast<T>(value));
  return sg::tensor<T>(converted, Device{}).reshape(shape);
}

template <class T>
Tensor<T> make(const Array& array) {
  return make<T>(array.shape, array.values);
}

/// `make`, for a tensor that requires a gradient.
template <class T>
Tensor<T> leaf(const sg::Shape& shape, const std::vector<double>& values) {
  Tensor<T> out = make<T>(shape, values);
  out.requires_grad_();
  return out;
}

template <class T, class D>
Array to_array(const sg::Tensor<T, D>& tensor) {
  const sg::Shape shape = tensor.shape();
  Array out{{shape.begin(), shape.end()}, {}};
  for (const T value : tensor.to_vector()) out.values.push_back(static_cast<double>(value));
  return out;
}

/// The tensor type that a tensor or an expression stands for.
template <class X>
using Evaluated = decltype(sg::Tensor(std::declval<const X&>()));

template <class X>
inline constexpr Tolerance tolerance_for = tolerance_of<typename Evaluated<X>::value_type>;

/// Checks a tensor or an expression against row-major values, whatever its shape.
template <class X>
void check_close(const X& actual, std::initializer_list<double> expected, Tolerance tolerance = tolerance_for<X>,
                 Caller caller = Caller()) {
  check_values(to_array(Evaluated<X>(actual)).values, expected, tolerance, caller);
}

/// Checks the shape and values against an `Array`, or a tensor or expression of any dtype on any device.
template <class X, class Y>
void check_close(const X& actual, const Y& expected, Tolerance tolerance = tolerance_for<X>, Caller caller = Caller()) {
  if constexpr (std::is_same_v<Y, Array>) {
    check_arrays(to_array(Evaluated<X>(actual)), expected, tolerance, caller);
  } else {
    check_arrays(to_array(Evaluated<X>(actual)), to_array(Evaluated<Y>(expected)), tolerance, caller);
  }
}

/// `check_close` with no tolerance.
template <class X, class Y = std::initializer_list<double>>
void check_equal(const X& actual, const Y& expected, Caller caller = Caller()) {
  check_close(actual, expected, {}, caller);
}

/// Checks that `tensor` has a gradient, and its values.
template <class X, class Y = std::initializer_list<double>>
void check_grad(const X& tensor, const Y& expected, Tolerance tolerance = tolerance_for<X>, Caller caller = Caller()) {
  if (!tensor.grad()) return report("the gradient is absent", caller);
  check_close(*tensor.grad(), expected, tolerance, caller);
}

/// The same shape and values in fresh memory, with the order of dimensions reversed and NaN between the elements.
template <class T>
Tensor<T> scattered(const Tensor<T>& tensor) {
  sg::Shape stored;
  sg::Shape reversed;
  for (int d = tensor.shape().rank() - 1; d >= 0; --d) {
    stored.push_back(tensor.size(d));
    reversed.push_back(d);
  }
  stored.push_back(2);
  const T filler = static_cast<T>(sg::Floating<T> ? nan : 1.0);
  Tensor<T> out = sg::full<T>(stored, filler, tensor.device()).select(-1, 1).permute(reversed);
  out.copy_(tensor.detach());
  return out;
}

/// Replays what `Fixture.record` stored under `name`: checks the output and every gradient, on contiguous and on
/// scattered inputs, and by the derivative rules too. Integer inputs arrive as `T` too, for `function` to cast.
template <class T>
void check_fixture(const Fixture& fixture, const std::string& name, const std::type_identity_t<Function<T>>& function,
                   Tolerance tolerance = tolerance_of<T>, Caller caller = Caller()) {
  const auto key = [&](const char* part, std::size_t i) { return name + part + std::to_string(i); };
  for (const auto& [scatter, create_graph] : {std::pair{false, false}, {true, false}, {true, true}}) {
    INFO(name << " in " << to_string(sg::dtype_of<T>) << (scatter ? ", on scattered inputs" : "")
              << (create_graph ? ", under create_graph" : ""));
    Tensors<T> inputs;
    for (std::size_t i = 0; i == 0 || fixture.contains(key(".in", i)); ++i) {
      const Tensor<T> input = make<T>(fixture[key(".in", i)]);
      inputs.push_back(scatter ? scattered(input) : input);
      if (fixture.contains(key(".grad", i))) inputs.back().requires_grad_();
    }
    const Tensor<T> out = function(inputs);
    check_close(out, fixture[name + ".out"], tolerance, caller);
    if (!fixture.contains(name + ".out_grad")) continue;
    const Tensor<T> loss = sum(out * make<T>(fixture[name + ".out_grad"]));
    loss.backward({.create_graph = create_graph});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      INFO("the gradient of input " << i);
      if (inputs[i].requires_grad()) check_grad(inputs[i], fixture[key(".grad", i)], tolerance, caller);
    }
  }
}

struct GradientOptions {
  /// Also tries each input with its first slice repeated (stride 0) along one dimension at a time. That makes ties, so
  /// turn it off for a function such as a maximum.
  bool broadcast = true;
  /// Also checks the second derivatives, on the inputs as given.
  bool second = true;
};

/// Compares gradients with finite differences: on `inputs` as given, scattered, and broadcast.
inline void check_gradients(const Function<double>& function, const Tensors<double>& inputs,
                            GradientOptions options = {}, Caller caller = Caller()) {
  const auto check = [&](const std::string& variant, const Function<double>& wrapped, Tensors<double> leaves) {
    for (Tensor<double>& value : leaves) {
      value = value.detach();
      value.requires_grad_();
    }
    try {
      sg::gradcheck(wrapped, leaves);
      if (options.second && variant == "as given") sg::gradgradcheck(wrapped, leaves);
      report("", caller);
    } catch (const sg::Error& error) {
      report(variant + ": " + error.what(), caller);
    }
  };
  check("as given", function, inputs);

  Tensors<double> strided;
  for (const Tensor<double>& input : inputs) strided.push_back(scattered(input));
  check("scattered", function, strided);

  for (std::size_t i = 0; options.broadcast && i < inputs.size(); ++i) {
    for (int d = 0; d < inputs[i].shape().rank(); ++d) {
      if (inputs[i].size(d) < 2) continue;
      Tensors<double> leaves = inputs;
      leaves[i] = inputs[i].narrow(d, 0, 1);
      const auto expanded = [&](Tensors<double> arguments) {
        arguments[i] = arguments[i].expand(inputs[i].shape());
        return function(arguments);
      };
      check(sg::detail::text("input ", i, " broadcast along ", d), expanded, leaves);
    }
  }
}

}  // namespace test
