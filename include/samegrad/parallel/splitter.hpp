// Cuts a batch into shards.
#pragma once

#include <algorithm>
#include <unordered_set>
#include <utility>
#include <vector>

#include "samegrad/nn/inventory.hpp"
#include "samegrad/parallel/strategy.hpp"
#include "samegrad/tensor/copies.hpp"

namespace samegrad::detail {

class Splitter {
 public:
  Splitter(const Placement& placement, const ParallelSettings& settings, int home)
      : group_(make_group(placement, settings)),
        by_rank_(group_->communicator && group_->fixed_order ? make_group(placement, {}) : group_),
        home_(home >= 0 || !placement.communicator ? home : placement.devices[0]) {}

  const Ref<Group>& group() const { return group_; }

  /// `model` is asked for only if `x` needs a gradient across processes.
  SG_DETAIL_OUTLINE AnyTensor split(const AnyTensor& x, Index dim, FunctionRef<Inventory()> model) const {
    const Array& a = array_of(x);
    if (a.rank() == 0) return x;
    const int axis = wrap_dim("split", dim, a.shape);
    if (a.axis == axis && a.partition->group == group_) return x;
    const OpScope scope("split");
    if (a.is_split()) {
      return record("split", spread_evenly(a, axis), {x}, {}, [](Backward& pass) { pass.send(0, pass.grad()); });
    }
    if (!group_->communicator) return split_within_process(x, axis);
    if (tracks(x)) check_independent(x, model());
    return join_ranks(x, axis);
  }

 private:
  Array spread_evenly(const Array& a, int axis) const {
    const Index rows = a.shape[axis];
    const Index shards = group_->size();
    std::vector<Index> bounds;
    for (Index s = 0; s <= shards; ++s) bounds.push_back(rows / shards * s + std::min(s, rows % shards));
    const Ref<Partition> target = make_ref<Partition>(group_, std::move(bounds));
    Array out = distributed("split", a, axis, target, &Traffic::scattered);
    out.partition = target;  // it may have matched as it lay, under another group's policies
    return out;
  }

  AnyTensor split_within_process(const AnyTensor& x, int axis) const {
    // Row-major whatever the caller's layout, as across processes: the layout decides the order of additions.
    Array a = dense(array_of(x));
    a.strides = dense_strides(a.shape, row_major(a.rank()));
    Array out = spread_evenly(a, axis);
    if (home_ >= 0) out.device = home_;
    return record("split", out, {x}, {}, [](Backward& pass) {
      Array gradient = pass.grad();
      gradient.device = pass.form(0).device;
      pass.send(0, gathered("split", gradient, &Traffic::scattered));
    });
  }

  AnyTensor join_ranks(const AnyTensor& x, int axis) const {
    const Array& own = array_of(x);
    Communicator& communicator = *group_->communicator;
    communicator.meet(text("split ", own.kind->dtype, " rows of ", with_extent(own.shape, axis, -1)), {});
    // If any rank's rows need a gradient, all must take part in computing it.
    bool recorded = false;
    std::vector<Index> bounds{0};
    for (const Index news : communicator.all_gather(2 * own.shape[axis] + (tracks(x) ? 1 : 0))) {
      bounds.push_back(bounds.back() + news / 2);
      recorded = recorded || news % 2 == 1;
    }
    const Shape shape = with_extent(own.shape, axis, bounds.back());
    const Shape order = row_major(shape.rank());
    const Ref<Partition> as_given = make_ref<Partition>(by_rank_, std::move(bounds));
    Array out = from_pieces({own.kind, home_, axis, shape, dense_strides(shape, order), as_given}, [&](int) {
      return own.device == home_ ? copy_of(own, order) : copy_to(dense(own), own.kind, home_);
    });
    if (group_->fixed_order) out = spread_evenly(out, axis);
    if (!recorded) return AnyTensor(std::move(out));

    const auto give_back = [as_given, axis](Backward& pass) {
      const Array rows = distributed("split", pass.grad(), axis, as_given, &Traffic::scattered).parts()[0];
      if (!pass.needs(0)) return;
      pass.send(0, rows.device == pass.form(0).device ? rows : copy_to(rows, rows.kind, pass.form(0).device));
    };
    Ref<Node> node = make_ref<FunctionNode<decltype(give_back)>>("split", out, give_back);
    node->edges.push_back(tracks(x) ? variable_of(x).node : Ref<Node>{});
    return AnyTensor(std::move(out), std::move(node));
  }

  /// Each rank gets the gradient of its own rows only, so weights that made those rows would drift apart.
  static void check_independent(const AnyTensor& x, const Inventory& model) {
    std::unordered_set<const Node*> seen{variable_of(x).node.get()};
    for (std::vector<const Node*> open{variable_of(x).node.get()}; !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      for (const Ref<Node>& edge : node->edges) {
        if (edge && seen.insert(edge.get()).second) open.push_back(edge.get());
      }
    }
    for (const auto& entry : model.tensors) {
      if (!seen.contains(entry.variable->node.get())) continue;
      fail("split", "these rows were computed from the parameter ", entry.name,
           ", which would get only this rank's part of its gradient; split the batch before the model sees it");
    }
  }

  Ref<Group> group_;
  Ref<Group> by_rank_;  // one slot for each rank
  int home_;            // -1: wherever the batch is
};

}  // namespace samegrad::detail
