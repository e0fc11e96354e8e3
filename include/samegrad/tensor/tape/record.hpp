// Puts an operation on the tape.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "samegrad/tensor/tape/backward.hpp"

namespace samegrad::detail {

/// Refers to an argument, so that it can be listed in braces without a copy.
template <class T>
struct Borrowed {
  Borrowed(const T& object) : pointer(&object) {}  // NOLINT(google-explicit-constructor)

  const T* pointer;
};

/// For a list of saved arrays: `a` if some gradient will need it, and otherwise an undefined array in its place.
inline const Array& only_if(bool needed, const Array& a) { return needed ? a : no_array(); }

template <class F>
class FunctionNode final : public Node {
 public:
  FunctionNode(const char* op, const Form& output, F function) : Node(op, output), function_(std::move(function)) {}
  void backward(Backward& pass) override { function_(pass); }

 private:
  F function_;
};

SG_DETAIL_OUTLINE inline AnyTensor record_node(const Array& result, List<Borrowed<AnyTensor>> inputs,
                                               List<Borrowed<Array>> saved, FunctionRef<Node*(const Form&)> make) {
  bool tracked = false;
  for (const auto [input] : inputs) tracked = tracked || tracks(*input);
  if (!tracked) return AnyTensor(result);
  Ref<Node> node = Ref<Node>::adopt(make(result));
  node->edges = std::vector<Ref<Node>>(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (tracks(*inputs[i].pointer)) node->edges[i] = variable_of(*inputs[i].pointer).node;
  }
  node->reserve_saved(saved.size());
  for (const auto [array] : saved) node->save(unexposed(*array));
  return AnyTensor(result, std::move(node));
}

/// Wraps `result`, and if any input is tracked records `backward(Backward&)`. Undefined inputs hold their places.
/// `backward` must not capture tensors or arrays: list them in `saved`, which checks for writes and frees them early.
template <class F>
AnyTensor record(const char* op, const Array& result, List<Borrowed<AnyTensor>> inputs, List<Borrowed<Array>> saved,
                 F backward) {
  return record_node(result, inputs, saved,
                     [&](const Form& form) -> Node* { return new FunctionNode<F>(op, form, std::move(backward)); });
}

/// Returns `result`, whose node, if it has one, is told how its inputs' elements reach it.
inline AnyTensor with_reach(Node::Reach reach, AnyTensor result) {
  if (const Ref<Node>& node = variable_of(result).node) node->reach = reach;
  return result;
}

/// `record` for an operation that only rearranges or converts elements: see `Node::passes_partial`.
template <class F>
AnyTensor record_rearrangement(const char* op, const Array& result, const AnyTensor& input, F backward) {
  AnyTensor out = record(op, result, {input}, {}, std::move(backward));
  if (const Ref<Node>& node = variable_of(out).node) node->passes_partial = true;
  return with_reach(Node::Reach::moved, std::move(out));
}

}  // namespace samegrad::detail
