// The 20-step problem of tools/fixtures/optimizers.py, and small helpers for the optimizers' tests.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "support/tensors.hpp"

namespace test::steps {

inline const Fixture& fixture() {
  static const Fixture instance("optimizers");
  return instance;
}

template <class T = double>
Tensors<T> initial(std::size_t count = 5) {
  Tensors<T> params;
  for (std::size_t i = 0; i < count; ++i) {
    const Array& values = fixture()["initial" + std::to_string(i)];
    params.push_back(leaf<T>(values.shape, values.values));
  }
  return params;
}

inline Tensor<double> noise(std::size_t i, int step) {
  return make<double>(fixture()["gradients" + std::to_string(i)])[step];
}

/// Gives each parameter its gradient for that step, or none.
template <class T>
void set_gradients(Tensors<T>& params, int step) {
  for (std::size_t i = 0; i < params.size(); ++i) {
    params[i].set_grad(std::nullopt);
    if (i > 0 && static_cast<std::size_t>(step) % (i + 2) == 0) continue;
    Array gradient = to_array(noise(i, step));
    const Array value = to_array(params[i]);
    for (std::size_t j = 0; j < value.values.size(); ++j) gradient.values[j] += value.values[j] / 4;
    params[i].set_grad(make<T>(gradient));
  }
}

template <class T>
std::vector<double> flat(const Tensors<T>& params) {
  std::vector<double> out;
  for (const Tensor<T>& param : params) {
    for (const double value : to_array(param).values) out.push_back(value);
  }
  return out;
}

inline constexpr Tolerance exacting{1e-11, 1e-11};

/// Calls `step` 20 times, and compares the parameters' path with the one recorded under `name`.
template <class T>
void check_path(const std::string& name, Tensors<T>& params, const std::function<void()>& step,
                Tolerance tolerance = exacting) {
  INFO(name);
  std::vector<double> path;
  for (int i = 0; i < 20; ++i) {
    set_gradients(params, i);
    step();
    double sum = 0;
    double weight = 0;
    for (const double value : flat(params)) sum += value * ++weight / 64;
    path.push_back(sum);
  }
  check_values(path, fixture()[name + ".path"].values, tolerance);
  check_values(flat(params), fixture()[name + ".final"].values, tolerance);
}

/// A leaf whose gradient is already there.
template <class T = double>
Tensor<T> with_grad(const std::vector<double>& values, const std::vector<double>& gradient) {
  Tensor<T> out = leaf<T>({values.size()}, values);
  out.set_grad(make<T>({values.size()}, gradient));
  return out;
}

inline void check_same(const sg::StateDict& actual, const sg::StateDict& expected) {
  REQUIRE(actual.size() == expected.size());
  for (const std::string& key : expected.keys()) {
    INFO(key);
    if (expected.dtype(key) == sg::Dtype::int64) {
      CHECK(actual.get<std::int64_t>(key).to_vector() == expected.get<std::int64_t>(key).to_vector());
    } else {
      check_arrays(to_array(actual.get<double>(key)), to_array(expected.get<double>(key)), {});
    }
  }
}

}  // namespace test::steps
