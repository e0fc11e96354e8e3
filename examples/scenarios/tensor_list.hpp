// A layer that holds a list of fixed matrices, on a VGG-16 that is cut in three and partly frozen. PyTorch does not
// register a plain list, so it stays on one device and out of checkpoints. Here such a list does not compile.
#pragma once

#include <cmath>

#include "findings.hpp"
#include "samegrad/models.hpp"

namespace scenario {

/// The product of each input's projection. `Matrix` is `nn::Buffer` to keep the projections fixed, or `nn::Parameter`.
template <class T, class D, template <class, class> class Matrix = sg::nn::Buffer>
struct RandomProjections {
  std::vector<Matrix<T, D>> matrices;
  SG_MODULE(matrices)

  RandomProjections(const std::vector<std::int64_t>& input_dims, std::int64_t out_dim) {
    matrices.reserve(input_dims.size());
    for (const std::int64_t dim : input_dims) matrices.emplace_back(sg::randn<T>({dim, out_dim}, D{}));
  }

  sg::Tensor<T, D> forward(const std::vector<sg::Tensor<T, D>>& inputs) const {
    const double root = std::pow(matrices[0].size(1), 1 / static_cast<double>(inputs.size()));
    sg::Tensor<T, D> product = matmul(inputs[0], matrices[0]) / root;
    for (std::size_t i = 1; i < inputs.size(); ++i) product = product * matmul(inputs[i], matrices.at(i));
    return product;
  }
};

template <class T, class D>
struct ProjectedVgg {
  sg::nn::Sequential<T, D> low;
  sg::nn::Sequential<T, D> middle;
  sg::nn::Sequential<T, D> high;
  RandomProjections<T, D> projections;
  sg::nn::Linear<T, D> head{64, 10};
  SG_MODULE(low, middle, high, projections, head)

  ProjectedVgg(const sg::nn::Sequential<T, D>& features, std::int64_t width)
      : low(features.slice(0, 10)),
        middle(features.slice(10, 17)),
        high(features.slice(17)),
        projections({4 * width, 8 * width}, 64) {
    low.requires_grad_(false);
  }

  sg::Tensor<T, D> forward(const sg::Tensor<T, D>& images) const {
    const sg::Tensor coarse = middle(low(images));
    return head(projections(std::vector{mean(coarse, {2, 3}), mean(high(coarse), {2, 3})}));
  }
};

template <class T, class D>
Findings tensor_list(std::int64_t width, std::int64_t batch, int steps, const auto& strategy) {
  // A whole VGG-16 stands in for a published checkpoint: its classifier's keys are of no use here.
  const sg::StateDict checkpoint = sg::models::Vgg16<T, D>({.width = width}).state_dict();
  ProjectedVgg<T, D> net(sg::models::Vgg16<T, D>({.width = width}).features, width);
  const auto part_of = [](const std::string& key) {
    if (!key.starts_with("features.")) return key;
    const int layer = std::stoi(key.substr(9));
    return (layer < 10 ? "low." : layer < 17 ? "middle." : "high.") + key.substr(9);
  };
  const sg::LoadResult loaded = net.load_state_dict(checkpoint.renamed(part_of), {.strict = false});
  const sg::DataParallel dp(net, strategy);
  sg::optim::AdamW opt(net.parameters(), {.lr = 1e-3});
  const auto x = own_rows(dp, sg::randn<T>({batch, 3, 32, 32}, D{}));
  const auto y = own_rows(dp, sg::randint<std::int64_t>(0, 10, {batch}, D{}));
  const std::vector<double> frozen = values_of(net.low.parameters());
  const std::vector<double> trained = values_of(net.middle.parameters());
  const std::vector<double> matrices = values_of(net.projections.matrices);

  Findings found;
  for (int step = 0; step < steps; ++step) {
    opt.zero_grad();
    const sg::Tensor loss = sg::cross_entropy(dp(x), dp.split(y));
    loss.backward();
    opt.step();
    found["loss"].push_back(loss.item());
  }
  found["checkpoint keys unused"] = {static_cast<double>(loaded.unexpected_keys.size())};
  found["checkpoint keys missing"] = {static_cast<double>(loaded.missing_keys.size())};
  found["values changed: frozen layers"] = {count_changes(frozen, net.low.parameters())};
  found["values changed: middle layers"] = {count_changes(trained, net.middle.parameters())};
  found["values changed: matrices"] = {count_changes(matrices, net.projections.matrices)};
  found["matrices saved"] = {static_cast<double>(net.state_dict().subset("projections.matrices.").size())};
  return found;
}

}  // namespace scenario
