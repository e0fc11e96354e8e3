// Checks a function's first and second derivatives against finite differences.
#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <vector>

#include "samegrad/derivatives/grad.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad {

/// A derivative passes if it is within `atol + rtol * |numerical|` of the central difference with the step `eps`.
struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-6;
  double rtol = 1e-5;
};

namespace detail {

/// A new leaf with the values of `x`, and its strides unless elements share memory.
template <class D>
Tensor<double, D> probe_for(const Tensor<double, D>& x) {
  Array a = readable("gradcheck", array_of(x));
  if (std::count(a.strides.begin(), a.strides.end(), 0) > 0) a = dense(a);
  Array copy = new_array(a.kind, a.device, {footprint(a.shape, a.strides)});
  copy.shape = a.shape;
  copy.strides = a.strides;
  copy_into(copy, a);
  return wrap<double, D>(std::move(copy)).requires_grad_(x.requires_grad());
}

template <class D>
SG_DETAIL_OUTLINE void check_jacobians(
    const std::function<Tensor<double, D>(const std::vector<Tensor<double, D>>&)>& function,
    const std::vector<Tensor<double, D>>& given, GradcheckOptions options, const char* op = "gradcheck") {
  using Y = Tensor<double, D>;
  const EnableGrad recording;
  std::vector<Y> inputs;
  inputs.reserve(given.size());
  for (const Y& x : given) inputs.push_back(probe_for(x));
  if (std::none_of(inputs.begin(), inputs.end(), [](const Y& x) { return x.requires_grad(); })) {
    fail(op, "no input requires a gradient");
  }

  // analytic[k][j]: the gradient of output element j by input k
  std::vector<std::vector<std::vector<double>>> analytic(inputs.size());
  const Y output = function(inputs);
  for (Index j = 0; j < output.numel(); ++j) {
    const Y seed = zeros<double>(output.shape(), output.device());
    seed.flatten()[j].fill_(1);
    if (output.requires_grad()) output.backward(seed, {.retain_graph = true});
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      analytic[k].push_back(inputs[k].grad().value_or(zeros_like(inputs[k])).to_vector());
      inputs[k].zero_grad();
    }
  }

  const NoGrad no_grad;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Y& x = inputs[k];
    std::vector<double> values = x.to_vector();
    const auto output_at = [&](std::size_t i, double step) {
      const double original = std::exchange(values[i], values[i] + step);
      x.copy_(tensor(values, x.device()).reshape(x.shape()));
      values[i] = original;
      return function(inputs).to_vector();
    };
    for (std::size_t i = 0; x.requires_grad() && i < values.size(); ++i) {
      const std::vector<double> above = output_at(i, options.eps);
      const std::vector<double> below = output_at(i, -options.eps);
      for (std::size_t j = 0; j < analytic[k].size(); ++j) {
        const double numerical = (above.at(j) - below.at(j)) / (2 * options.eps);
        if (std::abs(analytic[k][j][i] - numerical) <= options.atol + options.rtol * std::abs(numerical)) continue;
        fail(op, "the derivative of output element ", j, " by element ", i, " of input ", k, " is ", analytic[k][j][i],
             ", and finite differences give ", numerical);
      }
    }
    x.copy_(tensor(values, x.device()).reshape(x.shape()));
  }
}

/// Checks the first derivatives of the function from the inputs, and a gradient of the output, to all their gradients.
template <class D>
SG_DETAIL_OUTLINE void check_hessians(
    const std::function<Tensor<double, D>(const std::vector<Tensor<double, D>>&)>& function,
    std::vector<Tensor<double, D>> inputs, GradcheckOptions options) {
  using Y = Tensor<double, D>;
  constexpr const char* op = "gradgradcheck";
  const EnableGrad recording;
  const auto gradients = [&](std::vector<Y> at, bool create_graph) {
    const EnableGrad also_for_differences;
    const Y seed = at.back();
    at.pop_back();
    const Y output = function(at);
    std::erase_if(at, [](const Y& x) { return !x.requires_grad(); });
    std::vector<Y> parts(at.size());
    if (output.requires_grad()) {
      parts = autograd::grad(output, at, {.grad_outputs = seed, .create_graph = create_graph, .allow_unused = true});
    }
    for (std::size_t k = 0; k < at.size(); ++k)
      parts[k] = (parts[k].defined() ? parts[k] : zeros_like(at[k])).flatten();
    return cat(parts);
  };

  for (Y& x : inputs) x = probe_for(x);
  if (std::none_of(inputs.begin(), inputs.end(), [](const Y& x) { return x.requires_grad(); })) {
    fail(op, "no input requires a gradient");
  }
  // Uneven values that draw no random numbers. The zeros among them show a rule that takes a short cut there.
  const Y output = function(inputs);
  std::vector<double> seed;
  for (Index i = 0; i < output.numel(); ++i)
    seed.push_back(i % 5 == 3 ? 0 : std::cos(1.7 * static_cast<double>(i) + 0.4));
  inputs.push_back(tensor(seed, output.device()).reshape(output.shape()).requires_grad_());

  const std::vector<double> recorded = gradients(inputs, true).to_vector();
  const std::vector<double> plain = gradients(inputs, false).to_vector();
  for (std::size_t i = 0; i < plain.size(); ++i) {
    if (std::abs(recorded[i] - plain[i]) <= options.atol + options.rtol * std::abs(plain[i])) continue;
    fail(op, "element ", i, " of the gradients is ", recorded[i], " under create_graph, and ", plain[i], " without");
  }
  check_jacobians<D>([&](const std::vector<Y>& at) { return gradients(at, grad_mode()); }, inputs, options, op);
}

}  // namespace detail

/// Compares every derivative of `function(inputs)`, by the inputs that require a gradient, with finite differences.
/// Throws at the first that differs, and otherwise returns true. Works on copies of the inputs.
template <class F, class D>
bool gradcheck(const F& function, const std::vector<Tensor<double, D>>& inputs, GradcheckOptions options = {}) {
  detail::check_jacobians<D>(function, inputs, options);
  return true;
}

template <class F, class D>
bool gradcheck(const F& function, std::initializer_list<Tensor<double, D>> inputs, GradcheckOptions options = {}) {
  return gradcheck(function, std::vector(inputs), options);
}

/// The same for `function(input)`.
template <class F, class D>
bool gradcheck(const F& function, const Tensor<double, D>& input, GradcheckOptions options = {}) {
  using Y = Tensor<double, D>;
  return gradcheck([&](const std::vector<Y>& inputs) { return Y(function(inputs[0])); }, {input}, options);
}

/// The same for the second derivatives. In its messages, the output is the list of all the inputs' gradients, and the
/// last input is the gradient that they came from.
template <class F, class D>
bool gradgradcheck(const F& function, const std::vector<Tensor<double, D>>& inputs, GradcheckOptions options = {}) {
  detail::check_hessians<D>(function, inputs, options);
  return true;
}
template <class F, class D>
bool gradgradcheck(const F& function, std::initializer_list<Tensor<double, D>> inputs, GradcheckOptions options = {}) {
  return gradgradcheck(function, std::vector(inputs), options);
}
template <class F, class D>
bool gradgradcheck(const F& function, const Tensor<double, D>& input, GradcheckOptions options = {}) {
  using Y = Tensor<double, D>;
  return gradgradcheck([&](const std::vector<Y>& inputs) { return Y(function(inputs[0])); }, {input}, options);
}

}  // namespace samegrad
