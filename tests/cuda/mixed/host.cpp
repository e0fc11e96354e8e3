// A program of a .cpp and a .cu file. It is linked in both orders, without optimisation, which would hide a clash.
#include <iostream>
#include <string>

#include "shared.hpp"

int main() {
  constexpr int count = 100;
  std::vector<float> expected;
  for (int i = -count; i < count; ++i) expected.push_back(static_cast<float>(2 * i + (i > 0 ? 1 : 0)));
  const sg::Tensor x = sg::arange<float>(-count, count);
  if (gradient_at(x).to_vector() != expected || on_cpu_from_nvcc(x).to_vector() != expected) return 1;
  try {
    return on_gpu(x).to_vector() == expected ? 0 : 1;
  } catch (const sg::Error& error) {
    std::cout << error.what() << '\n';
    return !has_gpu() && std::string(error.what()).starts_with("cuda:0: there is no usable GPU") ? 0 : 1;
  }
}
