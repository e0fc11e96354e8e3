// Where the rows of a whole tensor came from. Across processes, `split` reads this to refuse rows that a rank made as
// if they were the whole batch. It is kept whether or not there are other ranks, since data is often prepared first.
#pragma once

#include <cstdint>

#include "samegrad/core/dtype.hpp"
#include "samegrad/core/ref.hpp"

namespace samegrad::detail {

/// One batch of a loader, as far as the ranks must agree on it.
struct LoadedBatch : Counted {
  std::uint64_t samples = 0;  // names the samples of the whole batch
  std::uint64_t seed = 0;     // of the random numbers that they drew; 0 if this rank's drew none
  Index rank = 0;
  Index ranks = 1;

  /// Names the dataset by reading a few of its samples; 0 if it is gone.
  virtual std::uint64_t dataset() const = 0;
};

/// Numbers that are 0 say nothing. Those that name something also cover where each view on the way began, so they
/// differ between ranks that took their own rows of one whole tensor.
struct RowHistory {
  /// The latest random numbers in the rows, and the number of their call.
  std::uint64_t draw = 0;
  std::uint64_t call = 0;
  bool draw_was_broadcast = false;  // along some dimension other than the first

  /// A statistic over this many rows: the values themselves if `statistic` is 0, and otherwise rows that were combined
  /// with the one that it names.
  Index reduced_rows = 0;
  std::uint64_t statistic = 0;

  Ref<LoadedBatch> batch;
  std::uint64_t part_of_batch = 0;

  bool operator==(const RowHistory&) const = default;
};

/// Never changed, so storages share it.
struct Provenance final : Counted {
  explicit Provenance(RowHistory of_rows) : history(std::move(of_rows)) {}

  const RowHistory history;
};

}  // namespace samegrad::detail
