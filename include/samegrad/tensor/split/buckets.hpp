// Sums the leaves' gradients over shards. Across processes they travel in buckets while backward goes on.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "samegrad/tensor/leaf.hpp"
#include "samegrad/tensor/split/summation.hpp"

namespace samegrad::detail {

class Buckets final : public Counted {
 public:
  void add(Leaf& leaf, Array terms) {
    const Ref<Group> group = terms.partition->group;
    if (Array displaced = accumulate_addends(leaf.deferred, std::move(terms), leaf.order); displaced.defined()) {
      leaf.add_gradient(std::move(displaced));
    }
    if (group->deferrals > 0) return;
    terms = std::exchange(leaf.deferred, {});
    if (!group->communicator) return leaf.add_gradient(sum_of_addends("backward", std::move(terms)));

    if (!open_.empty() && (open_[0].partition->group != group || open_[0].kind->dtype != terms.kind->dtype ||
                           open_[0].device != terms.device)) {
      close();
    }
    open_bytes_ += terms.bytes();
    open_.push_back(std::move(terms));
    leaves_.push_back(&leaf);
    if (open_bytes_ >= group->bucket_bytes) close();
  }

  void poll() const {
    for (const Summation& bucket : in_flight_) bucket.poll();
  }

  void finish() {
    if (!open_.empty()) close();
    auto leaf = leaves_.begin();
    for (Summation& bucket : in_flight_) {
      for (Array& sum : bucket.finish()) (*leaf++)->add_gradient(std::move(sum));
    }
  }

 private:
  void close() {
    in_flight_.emplace_back("backward", std::exchange(open_, {}));
    open_bytes_ = 0;
  }

  std::vector<Array> open_;
  std::size_t open_bytes_ = 0;
  std::vector<Summation> in_flight_;
  std::vector<Leaf*> leaves_;  // of the buckets in flight and then of the open one
};

}  // namespace samegrad::detail
