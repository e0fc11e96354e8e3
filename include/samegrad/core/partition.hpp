// Where the rows of a split tensor lie.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "samegrad/core/communicator.hpp"

namespace samegrad {

/// Bytes that this process has received or copied from one device to another, by their purpose.
struct Traffic {
  std::int64_t scattered = 0;   ///< rows of batches and of other unsplit tensors, on their way to their devices
  std::int64_t replicated = 0;  ///< copies of weights, buffers and constants
  std::int64_t reduced = 0;     ///< gradients, statistics and losses being summed
  std::int64_t gathered = 0;    ///< activations, for `gather` or for an operation that cannot work on shards
  std::string last_gather;      ///< the operation that last added to `gathered`
};

namespace detail {

/// What a transfer is counted as.
using Purpose = std::int64_t Traffic::*;

struct SplitEngine;

/// The shards that one `DataParallel` cuts a batch into, and who computes each.
class Group : public Counted {
 public:
  struct Slot {
    int rank;
    int device;  // meaningful on that rank only

    bool operator==(const Slot&) const = default;
  };

  std::vector<Slot> slots;         // in order of rank
  Ref<Communicator> communicator;  // null within one process
  const SplitEngine* engine = nullptr;
  int rank = 0;
  int ranks = 1;
  bool fixed_order = false;       // sums must not depend on how the slots are shared out
  bool shard_statistics = false;  // BatchNorm normalises each shard by itself
  std::size_t bucket_bytes = 0;
  int deferrals = 0;  // while positive, backward keeps gradients local

  int size() const { return static_cast<int>(slots.size()); }
  const Slot& slot(int s) const { return slots[static_cast<std::size_t>(s)]; }

  /// The slots of this process are [first_local, end_local).
  int first_local() const { return slots_before(rank); }
  int end_local() const { return slots_before(rank + 1); }

  bool is_on_one_device() const {
    return !communicator && std::all_of(slots.begin(), slots.end(), [&](Slot s) { return s == slots[0]; });
  }

  /// The bounds of `rows` rows that the slots share evenly.
  std::vector<Index> even_bounds(Index rows) const {
    std::vector<Index> bounds;
    for (Index s = 0; s <= size(); ++s) bounds.push_back(rows / size() * s + std::min(s, rows % size()));
    return bounds;
  }

  /// Whether tensors split by the two can meet in one operation without moving.
  bool matches(const Group& other) const {
    return this == &other || (slots == other.slots && rank == other.rank && ranks == other.ranks);
  }

  void count(Purpose purpose, Index bytes, const char* op) {
    const std::lock_guard lock(mutex_);
    traffic_.*purpose += bytes;
    if (purpose == &Traffic::gathered) traffic_.last_gather = op;
  }
  Traffic traffic() {
    const std::lock_guard lock(mutex_);
    return traffic_;
  }
  void reset_traffic() {
    const std::lock_guard lock(mutex_);
    traffic_ = {};
  }

 private:
  int slots_before(int r) const {
    return static_cast<int>(std::partition_point(slots.begin(), slots.end(), [r](Slot s) { return s.rank < r; }) -
                            slots.begin());
  }

  std::mutex mutex_;
  Traffic traffic_;
};

/// Slot s holds the rows [begin(s), end(s)), perhaps none.
class Partition : public Counted {
 public:
  Partition(Ref<Group> owners, std::vector<Index> row_bounds, Ref<LoadedBatch> source = {})
      : group(std::move(owners)), bounds(std::move(row_bounds)), batch(std::move(source)) {}

  const Ref<Group> group;
  const std::vector<Index> bounds;
  const Ref<LoadedBatch> batch;  // if a loader made these rows, which took no meeting of the ranks
  bool between_samples = false;  // a sample has several rows, and all lie on one slot

  /// For other rows of the same tensor.
  Ref<Partition> with_bounds(std::vector<Index> row_bounds) const {
    return make_ref<Partition>(group, std::move(row_bounds), batch);
  }

  Index begin(int s) const { return bounds[static_cast<std::size_t>(s)]; }
  Index end(int s) const { return begin(s + 1); }
  Index rows(int s) const { return end(s) - begin(s); }
  bool matches(const Partition& other) const {
    return this == &other || (bounds == other.bounds && group->matches(*other.group));
  }
};

}  // namespace detail
}  // namespace samegrad
