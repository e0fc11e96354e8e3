// A Wasserstein GAN with a gradient penalty (Gulrajani and others, 2017), for grey images whose side is a multiple
// of 4.
#pragma once

#include "samegrad/samegrad.hpp"

namespace wgan_gp {

namespace sg = samegrad;

struct Sizes {
  int side = 28;
  int width = 16;
  int latent = 32;
};

template <class T, class D>
struct Generator {
  Sizes sizes;
  sg::nn::Linear<T, D> project{sizes.latent, 2 * sizes.width*(sizes.side / 4) * (sizes.side / 4)};
  sg::nn::ConvTranspose2d<T, D> up1{2 * sizes.width, sizes.width, 4, {.stride = 2, .padding = 1}};
  sg::nn::BatchNorm2d<T, D> norm{sizes.width};
  sg::nn::ConvTranspose2d<T, D> up2{sizes.width, 1, 4, {.stride = 2, .padding = 1}};
  SG_MODULE(sizes, project, up1, norm, up2)

  sg::Tensor<T, D> forward(const sg::Tensor<T, D>& z) const {
    const sg::Tensor x = relu(project(z)).reshape({z.size(0), -1, sizes.side / 4, sizes.side / 4});
    return tanh(up2(relu(norm(up1(x)))));
  }
};

/// It normalises each image by itself, since the penalty is on each image's own gradient.
template <class T, class D>
struct Critic {
  Sizes sizes;
  sg::nn::Conv2d<T, D> down1{1, sizes.width, 4, {.stride = 2, .padding = 1}};
  sg::nn::Conv2d<T, D> down2{sizes.width, 2 * sizes.width, 4, {.stride = 2, .padding = 1}};
  sg::nn::GroupNorm<T, D> norm{1, 2 * sizes.width};
  sg::nn::Linear<T, D> score{2 * sizes.width * (sizes.side / 4) * (sizes.side / 4), 1};
  SG_MODULE(sizes, down1, down2, norm, score)

  sg::Tensor<T, D> forward(const sg::Tensor<T, D>& x) const {
    return score(leaky_relu(norm(down2(leaky_relu(down1(x), 0.2))), 0.2).flatten(1));
  }
};

template <class T, class D>
struct Gan {
  Sizes sizes;
  Generator<T, D> generator{sizes};
  Critic<T, D> critic{sizes};
  SG_MODULE(sizes, generator, critic)

  /// `mix` [N, 1, 1, 1] says where between each real image and a made one the critic's slope is held to 1.
  sg::Tensor<T, D> critic_loss(const sg::Tensor<T, D>& real, const sg::Tensor<T, D>& z,
                               const sg::Tensor<T, D>& mix) const {
    const sg::Tensor fake = generator(z).detach();
    const sg::Tensor between = lerp(fake, real, mix).requires_grad_();
    const sg::Tensor slope = sg::autograd::grad(sum(critic(between)), {between}, {.create_graph = true})[0];
    return mean(critic(fake)) - mean(critic(real)) + 10 * mean(square(norm(slope, 2, {1, 2, 3}) - 1));
  }

  sg::Tensor<T, D> generator_loss(const sg::Tensor<T, D>& z) const { return -mean(critic(generator(z))); }
};

}  // namespace wgan_gp
