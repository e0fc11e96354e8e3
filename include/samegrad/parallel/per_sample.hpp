// The gradient of each sample's loss by itself. With one row on each shard, the terms of a weight's partial gradient
// are those gradients, so this needs no rule for any layer.
#pragma once

#include <cstddef>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>

#include "samegrad/derivatives/grad.hpp"
#include "samegrad/parallel/splitter.hpp"
#include "samegrad/tensor/factories.hpp"
#include "samegrad/tensor/recompute.hpp"

namespace samegrad {
namespace detail {

inline constexpr const char* per_sample_op = "per_sample_grad";

[[noreturn]] inline void fail_as_mixed(const char* op) {
  fail(per_sample_op, op,
       " mixes the samples, so that they have no gradients of their own; give one loss for each, as ",
       "with Reduction::none, and use GroupNorm or LayerNorm in place of BatchNorm");
}

/// Shards of one row each on one device, which refuse to be gathered or summed.
template <class = void>
Splitter sample_splitter(int device, Index samples) {
  static const SplitEngine engine = [] {
    SplitEngine apart = shard_engine();
    apart.gather = [](const char* op, const Array& /*a*/, Purpose /*purpose*/) -> Array { fail_as_mixed(op); };
    apart.sum = [](const char* op, Array /*terms*/) -> Array { fail_as_mixed(op); };
    apart.distribute = [](const char* op, const Array& a, int axis, const Ref<Partition>& target, Purpose purpose) {
      if (a.is_split() && (a.axis != axis || !a.partition->matches(*target))) fail_as_mixed(op);
      return distribute_rows(op, a, axis, target, purpose);
    };
    return apart;
  }();
  Splitter splitter({{}, std::vector<int>(static_cast<std::size_t>(samples), device)}, {}, device);
  splitter.group()->engine = &engine;
  return splitter;
}

/// The nodes of unsplit tensors that the split tensors on the way to `root` were computed from.
template <class = void>
std::vector<Node*> shared_sources(Node& root) {
  std::vector<Node*> sources;
  std::unordered_set<const Node*> seen;
  for (std::vector<Node*> open{&root}; !open.empty();) {
    const Node& node = *open.back();
    open.pop_back();
    for (const Ref<Node>& edge : node.edges) {
      if (!edge || !seen.insert(edge.get()).second) continue;
      // The node of a `custom_op` with several results is neither.
      (edge->form.is_whole() && edge->form.shape != Shape{0} ? sources : open).push_back(edge.get());
    }
  }
  return sources;
}

template <class = void>
std::vector<Array> gradients_by_sample(const AnyTensor& losses, const Array& ones,
                                       const std::vector<AnyTensor>& weights) {
  const Index samples = ones.shape[0];
  std::vector<Node*> targets;
  std::vector<Array> out;
  for (const AnyTensor& weight : weights) {
    if (!variable_of(weight).requires_grad())
      fail(per_sample_op, "weight ", out.size(), " does not require a gradient");
    targets.push_back(variable_of(weight).node.get());
    const Array& a = array_of(weight);
    Shape shape = a.shape;
    shape.insert(0, samples);
    out.push_back(new_array(a.kind, a.device, shape));
    fill_zero(out.back());
  }

  Node& root = *variable_of(losses).node;
  const std::vector<Node*> sources = shared_sources(root);
  const std::vector<Array> terms = Backward::capture(root, ones, sources, true, true);
  // From there, through views, casts and whatever else was made of the weights alone, one sample at a time.
  for (Index sample = 0; sample < samples; ++sample) {
    std::vector<Ref<Node>> nodes;
    std::vector<AnyTensor> seeds;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!terms[i].defined()) continue;
      nodes.push_back(Ref<Node>::share(sources[i]));
      seeds.emplace_back(narrowed_to(sources[i]->form.kind, terms[i].piece(static_cast<int>(sample))));
    }
    if (nodes.empty()) break;
    const Ref<Roots> roots = make_ref<Roots>(std::move(nodes), std::move(seeds));
    const std::vector<Array> gradients = Backward::capture(*roots, roots->token(), targets, true);
    for (std::size_t j = 0; j < out.size(); ++j) {
      if (gradients[j].defined()) copy_into(narrowed(out[j], 0, sample, 1), gradients[j]);
    }
  }
  return out;
}

}  // namespace detail

namespace func {

/// `losses(batch...)` gives [N], one loss for each row of the tensors `batch`. Returns those losses, and for each of
/// `weights`, such as a module's `parameters()`, the gradients of the losses as [N, ...]. It writes no `.grad()`, and
/// throws at an operation that mixes the samples. Across processes, each rank gets those of the rows that it passes.
template <class F, class Weights, TensorLike First, TensorLike... Rest>
auto per_sample_grad(const F& losses, const Weights& weights, const First& first, const Rest&... rest) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  using W = ItemTensor<Weights>;
  if (first.dim() == 0 || first.size(0) == 0) fail(per_sample_op, "the batch must have rows, got ", first.shape());
  const Splitter splitter = sample_splitter(array_of(evaluated(first)).device, first.size(0));
  const auto split = [&]<class X>(const X& x) {
    if (x.dim() == 0 || x.size(0) != first.size(0)) {
      fail(per_sample_op, "the tensors of the batch must have as many rows, got ", first.shape(), " and ", x.shape());
    }
    return TensorOf<X>(splitter.split(AnyTensor(readable(per_sample_op, array_of(evaluated(x)))), 0));
  };
  const EnableGrad recording;
  const auto each = settled(std::apply(losses, std::tuple{split(first), split(rest)...}));
  if (each.shape() != Shape{first.size(0)} || !each.is_split()) {
    fail(per_sample_op, "the function must compute from the batch one loss for each of its ", first.size(0),
         " rows, and gave the shape ", each.shape());
  }
  check_differentiable(per_sample_op, each);

  std::vector<W> gradients;
  const TensorList<ElementOf<W>, DeviceOf<W>> list(weights);
  for (Array& a : gradients_by_sample(each, array_of(ones_like(each)), list.items))
    gradients.emplace_back(AnyTensor(std::move(a)));
  using Y = std::remove_const_t<decltype(each)>;
  return std::pair{Y(AnyTensor(gather_rows(per_sample_op, array_of(each), &Traffic::gathered))), std::move(gradients)};
}

}  // namespace func
}  // namespace samegrad
