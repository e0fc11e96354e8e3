// Sums the leaves' gradients over shards. Across processes they travel in buckets while backward goes on.
#pragma once

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "samegrad/tensor/split/summation.hpp"
#include "samegrad/tensor/tape/leaf.hpp"

namespace samegrad::detail {

class Buckets final : public Counted {
 public:
  /// The caller holds the leaf's mutex. Terms with an `after_sum` are summed by themselves, even under `no_sync`.
  void add(Leaf& leaf, Array terms, AfterSum after_sum) {
    const Ref<Group> group = terms.partition->group;
    if (after_sum == nullptr) {
      if (Array displaced = accumulate_partial(leaf.partial, std::move(terms), leaf.order); displaced.defined()) {
        leaf.add_gradient(std::move(displaced));
      }
      if (group->deferrals > 0) return;
      terms = std::exchange(leaf.partial, {});
    }
    const Target target{&leaf, after_sum};
    if (!group->communicator) return target.add(all_reduced("backward", std::move(terms)));

    if (!open_.empty() && (open_[0].partition->group != group || open_[0].kind->dtype != terms.kind->dtype ||
                           open_[0].device != terms.device)) {
      close();
    }
    open_bytes_ += terms.bytes();
    open_.push_back(std::move(terms));
    targets_.push_back(target);
    if (open_bytes_ >= group->bucket_bytes) close();
  }

  void poll() const {
    for (const Summation& bucket : in_flight_) bucket.poll();
  }

  void finish() {
    if (!open_.empty()) close();
    auto target = targets_.begin();
    for (Summation& bucket : in_flight_) {
      for (Array& sum : bucket.finish()) {
        const std::lock_guard lock(target->leaf->mutex);
        target++->add(std::move(sum));
      }
    }
  }

 private:
  struct Target {
    Leaf* leaf;
    AfterSum after_sum;

    void add(Array sum) const { leaf->add_gradient(after_sum != nullptr ? after_sum(sum) : std::move(sum)); }
  };

  void close() {
    in_flight_.emplace_back("backward", std::exchange(open_, {}));
    open_bytes_ = 0;
  }

  std::vector<Array> open_;
  std::size_t open_bytes_ = 0;
  std::vector<Summation> in_flight_;
  std::vector<Target> targets_;  // of the buckets in flight and then of the open one
};

}  // namespace samegrad::detail
