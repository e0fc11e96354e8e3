// A physics-informed network for Burgers' equation (Raissi, Perdikaris and Karniadakis, 2019):
//
//   u_t + u u_x = (0.01 / pi) u_xx,   u(0, x) = -sin(pi x),   u(t, -1) = u(t, 1) = 0
#pragma once

#include <numbers>
#include <vector>

#include "samegrad/samegrad.hpp"

namespace burgers {

namespace sg = samegrad;

inline constexpr double viscosity = 0.01 / std::numbers::pi;

/// From points [N, 2], each a time and a place, to u [N, 1].
template <class T, class D>
struct Net {
  std::vector<sg::nn::Linear<T, D>> layers;
  SG_MODULE(layers)

  explicit Net(int depth = 4, int width = 64) {
    for (int i = 0; i <= depth; ++i) layers.emplace_back(i == 0 ? 2 : width, i == depth ? 1 : width);
  }

  sg::Tensor<T, D> forward(sg::Tensor<T, D> x) const {
    for (const auto& layer : layers) x = &layer == &layers.back() ? layer(x) : sg::Tensor<T, D>(tanh(layer(x)));
    return x;
  }
};

/// The mean square by which the network misses the equation at `points`.
template <class T, class D>
sg::Tensor<T, D> residual_loss(const Net<T, D>& net, sg::Tensor<T, D> points) {
  points = points.detach().requires_grad_();
  const sg::Tensor u = net(points).select(1, 0);
  const sg::Tensor first = sg::autograd::grad(sum(u), {points}, {.create_graph = true})[0];
  const sg::Tensor u_x = first.select(1, 1);
  const sg::Tensor u_xx = sg::autograd::grad(sum(u_x), {points}, {.create_graph = true})[0].select(1, 1);
  return mean(square(first.select(1, 0) + u * u_x - viscosity * u_xx));
}

/// The same for the initial and boundary conditions, at points where the time is 0 or the place is -1 or 1.
template <class T, class D>
sg::Tensor<T, D> boundary_loss(const Net<T, D>& net, const sg::Tensor<T, D>& points) {
  return mean(square(net(points).select(1, 0) + sin(std::numbers::pi * points.select(1, 1))));
}

}  // namespace burgers
