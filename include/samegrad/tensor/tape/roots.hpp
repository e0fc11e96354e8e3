// Starts a pass from several tensors at once.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "samegrad/tensor/tape/op.hpp"

namespace samegrad::detail {

/// An array of no elements, which stands for the gradient of a node that has no single output.
inline Array token_like(const Form& form) { return new_array(form.kind, form.device, {0}); }

/// Sends each of the nodes its seed.
class Roots final : public Node {
 public:
  Roots(std::vector<Ref<Node>> nodes, std::vector<AnyTensor> seeds)
      : Node("backward", token_like(nodes[0]->form)), seeds_(std::move(seeds)) {
    edges = std::move(nodes);
  }
  Roots(const std::vector<AnyTensor>& outputs, std::vector<AnyTensor> seeds)
      : Roots(nodes_of(outputs), std::move(seeds)) {}

  /// The seed of a pass from here.
  Array token() const { return token_like(form); }

  void backward(Backward& pass) override {
    for (std::size_t i = 0; i < seeds_.size(); ++i) pass.send(i, array_of(seeds_[i]));
  }
  void vjp(Vjp& pass) override {
    for (std::size_t i = 0; i < seeds_.size(); ++i) pass.send(i, seeds_[i]);
  }

 private:
  static std::vector<Ref<Node>> nodes_of(const std::vector<AnyTensor>& tensors) {
    std::vector<Ref<Node>> nodes;
    nodes.reserve(tensors.size());
    for (const AnyTensor& x : tensors) nodes.push_back(variable_of(x).node);
    return nodes;
  }

  std::vector<AnyTensor> seeds_;
};

}  // namespace samegrad::detail
