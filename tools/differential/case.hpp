// One case of the differential test: reads it from the line that run.py wrote, and prints what became of it.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/samegrad.hpp"

namespace differential {

namespace sg = samegrad;

/// A line is lists of numbers, each after its length: see `Case.line` in cases.py.
template <class T>
class Case {
 public:
  /// The dtype of statistics and losses.
  using Wide = std::conditional_t<sg::Floating<T> && sizeof(T) == 2, float, T>;

  explicit Case(std::istream& words) {
    const std::vector<double> counts = read_list(words);
    for (int k = 0; k < counts[0]; ++k) arguments_.push_back(read_list(words));
    for (int k = 0; k < counts[1]; ++k) {
      Input& input = inputs_.emplace_back();
      for (sg::Shape* part : {&input.stored, &input.order, &input.steps, &input.shape})
        *part = as_integers(read_list(words));
      input.values = read_list(words);
    }
  }

  double real(std::size_t k) const { return arguments_.at(k).at(0); }
  std::int64_t integer(std::size_t k) const { return static_cast<std::int64_t>(real(k)); }
  bool flag(std::size_t k) const { return real(k) != 0; }
  std::vector<std::int64_t> list(std::size_t k) const { return as_integers(arguments_.at(k)); }
  sg::Spatial<2> pair(std::size_t k) const { return {list(k).at(0), list(k).at(1)}; }
  /// A number that goes with tensors of `T`.
  auto number(std::size_t k) const { return static_cast<std::conditional_t<sg::Floating<T>, double, int>>(real(k)); }

  /// Input `k` in its layout, or an undefined tensor if there are not that many. Its gradient will be printed.
  template <class U = T>
  sg::Tensor<U> variable(std::size_t k) {
    if (k >= inputs_.size()) return {};
    const sg::Tensor<U> stored = inputs_[k].template store<U>();
    if constexpr (sg::Floating<U>) {
      stored.requires_grad_();
      inputs_[k].take_gradient = [stored] {
        const sg::Tensor<U> gradient = stored.grad().value_or(zeros_like(stored));
        stored.zero_grad();
        return sg::cast<double>(gradient);
      };
    }
    return inputs_[k].view(stored);
  }
  /// The same with no gradient.
  template <class U = T>
  sg::Tensor<U> constant(std::size_t k) const {
    return k < inputs_.size() ? inputs_[k].view(inputs_[k].template store<U>()) : sg::Tensor<U>();
  }

  /// Prints the result and the gradients. If the case is of the `second` order, it then prints the gradients of a
  /// weighted sum of those: by the inputs, and by the result's gradient, which is the derivative in forward mode.
  template <class U>
  void report(const sg::Tensor<U>& result) const {
    std::vector<sg::Tensor<double>> gradients;
    if constexpr (sg::Floating<U>) {
      if (result.requires_grad()) gradients = differentiate(result);
    }
    print(result);
    for (const sg::Tensor<double>& gradient : gradients) print(gradient);
  }

  bool second = false;

 private:
  struct Input {
    sg::Shape stored, order, steps, shape;
    std::vector<double> values;
    std::function<sg::Tensor<double>()> take_gradient;

    template <class U>
    sg::Tensor<U> store() const {
      std::vector<U> elements;
      elements.reserve(values.size());
      for (const double value : values) elements.push_back(static_cast<U>(value));
      return sg::tensor(elements).reshape(stored);
    }
    template <class U>
    sg::Tensor<U> view(const sg::Tensor<U>& base) const {
      sg::Tensor<U> x = base.permute(order);
      for (int d = 0; d < steps.rank(); ++d) x = x.slice(d, steps[d] - 1, INT64_MAX, steps[d]);
      return x.expand(shape);
    }
  };

  template <class U>
  static sg::Tensor<U> weights(const sg::Shape& shape) {
    std::vector<double> values;
    values.reserve(static_cast<std::size_t>(shape.numel()));
    for (int i = 0; i < shape.numel(); ++i) values.push_back((i * 3 % 7 - 2.5) / 2);
    return sg::tensor<U>(values).reshape(shape);
  }

  template <class U>
  std::vector<sg::Tensor<double>> differentiate(const sg::Tensor<U>& result) const {
    std::vector<sg::Tensor<double>> gradients;
    const auto take_all = [&] {
      for (const Input& input : inputs_) {
        if (input.take_gradient) gradients.push_back(input.take_gradient());
      }
    };
    const sg::Tensor<U> seed = weights<U>(result.shape()).requires_grad_(second);
    result.backward(seed, {.create_graph = second});
    take_all();
    if (!second) return gradients;
    sg::Tensor<double> total = sg::zeros<double>({});
    for (const sg::Tensor<double>& gradient : gradients)
      total = total + sum(gradient * weights<double>(gradient.shape()));
    if (total.requires_grad()) total.backward();
    take_all();
    gradients.push_back(sg::cast<double>(seed.grad().value_or(zeros_like(seed))));
    return gradients;
  }

  static std::vector<double> read_list(std::istream& words) {
    std::size_t count = 0;
    words >> count;
    std::vector<double> values(count);
    std::string word;
    for (double& value : values) value = words >> word ? std::strtod(word.c_str(), nullptr) : 0;
    return values;
  }

  static std::vector<std::int64_t> as_integers(const std::vector<double>& values) {
    return {values.begin(), values.end()};
  }

  template <class U>
  static void print(const sg::Tensor<U>& x) {
    for (const std::int64_t extent : x.shape()) std::cout << extent << ' ';
    std::cout << ':';
    for (const U value : x.to_vector()) std::cout << ' ' << static_cast<double>(value);
    std::cout << ';';
  }

  std::vector<std::vector<double>> arguments_;
  std::vector<Input> inputs_;
};

}  // namespace differential
