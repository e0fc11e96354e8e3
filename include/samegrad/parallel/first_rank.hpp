// What rank 0 does for all: giving them its weights and random state, and running a job once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

#include "samegrad/core/random.hpp"
#include "samegrad/nn/inventory.hpp"
#include "samegrad/tensor/split/move_rows.hpp"

namespace samegrad::detail {

/// Overwrites dense arrays with rank 0's. The ranks that have them double in each round.
inline void broadcast_arrays(Communicator& communicator, const std::vector<Array>& arrays) {
  const int rank = communicator.rank();
  for (int have = 1; have < communicator.size(); have *= 2) {
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (const Array& a : arrays) {
      if (a.numel() == 0) continue;
      if (rank < have && rank + have < communicator.size()) sends.push_back(message(a, rank + have));
      if (rank >= have && rank < 2 * have) receives.push_back(message(a, rank - have));
    }
    communicator.meet("broadcast the model", {});
    communicator.exchange(sends, receives)->wait();
  }
}

/// Throws, on every rank, unless all have the same model and policies.
SG_DETAIL_OUTLINE inline void start_alike(const Group& group, const Inventory& model) {
  Communicator& communicator = *group.communicator;
  Fingerprint details;
  Index elements = 0;
  std::vector<Array> arrays;
  for (const auto& entry : model.tensors) {
    const Array& a = entry.variable->array;
    details.add(entry.name)
        .add(a.shape)
        .add(a.order())
        .add(to_string(a.kind->dtype))
        .add(entry.variable->requires_grad());
    elements += a.numel();
    arrays.push_back(dense(a, a.order()));
  }
  details.add(group.fixed_order).add(group.shard_statistics).add(group.bucket_bytes);
  communicator.meet(
      text("wrap a model of ", arrays.size(), " tensors and ", elements, " values in ", group.size(), " shards"),
      details);

  broadcast_arrays(communicator, arrays);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Array& a = model.tensors[i].variable->array;
    a.mark_written();
    if (a.storage != arrays[i].storage) copy_into(a, arrays[i]);
  }

  const auto of_first_rank = [&](std::uint64_t own) {
    communicator.meet("broadcast the random state", {});
    return static_cast<std::uint64_t>(communicator.all_gather(static_cast<Index>(own))[0]);
  };
  const RandomKey own = Generator::current()->peek();
  Generator::start({of_first_rank(own.seed), of_first_rank(own.call)});
}

SG_DETAIL_OUTLINE inline void run_on_first_rank(const Group& group, FunctionRef<void()> job) {
  if (!group.communicator) return job();
  std::exception_ptr error;
  try {
    if (group.rank == 0) job();
  } catch (...) {
    error = std::current_exception();
  }
  group.communicator->meet("wait for rank 0", {});
  const bool failed = group.communicator->all_gather(error ? 1 : 0)[0] != 0;
  if (error) std::rethrow_exception(error);
  if (failed) fail("on_first_rank", "the job failed on rank 0, which has the cause");
}

}  // namespace samegrad::detail
