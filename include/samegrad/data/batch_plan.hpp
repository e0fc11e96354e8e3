// Which samples make up each batch. Nothing here depends on the type of the dataset.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "samegrad/autograd/grad_mode.hpp"
#include "samegrad/core/random.hpp"
#include "samegrad/data/prefetcher.hpp"
#include "samegrad/data/shuffle.hpp"

namespace samegrad {
namespace data {

struct DataLoaderOptions {
  std::int64_t batch_size = 1;  ///< of the whole batch, over all ranks
  bool shuffle = false;
  std::int64_t num_workers = 0;  ///< background threads; with none, a batch is made when it is asked for
  bool drop_last = false;
  std::optional<std::uint64_t>
      seed{};                        ///< of the order and the samples' random numbers; follows `manual_seed` if unset
  std::int64_t prefetch_factor = 2;  ///< batches made ahead, for each worker
};

/// Which of several processes this is: `{rank, size}`, or anything with `rank()` and `size()`, such as a
/// `DataParallel`.
class Rank {
 public:
  Rank() = default;
  Rank(std::int64_t rank, std::int64_t size) : rank_(rank), size_(size) {
    if (rank < 0 || rank >= size) {
      detail::fail("DataLoader", "a rank must be at least 0 and below the size, got rank ", rank, " of ", size);
    }
  }
  template <class Group>
  requires requires(const Group& group) { group.rank() < group.size(); }
  Rank(const Group& group)  // NOLINT(google-explicit-constructor)
      : Rank(static_cast<std::int64_t>(group.rank()), static_cast<std::int64_t>(group.size())) {}

  std::int64_t rank() const { return rank_; }
  std::int64_t size() const { return size_; }

 private:
  std::int64_t rank_ = 0;
  std::int64_t size_ = 1;
};

}  // namespace data

namespace detail {

/// All that fixes the batches of an epoch. Workers have a copy, and so never look at the loader.
struct BatchPlan {
  std::function<Fields(Index)> get;
  Index samples = 0;
  data::DataLoaderOptions options;
  data::Rank rank;
  std::uint64_t seed = 0;
  Index epoch = 0;

  Index batches_from(Index position) const {
    const Index left = samples - position;
    return left / options.batch_size + (!options.drop_last && left % options.batch_size != 0 ? 1 : 0);
  }
  Index rows_from(Index position) const { return std::min(options.batch_size, samples - position); }

  /// This rank's rows of the batch that starts at `position` in the epoch's order.
  Fields batch_from(Index position) const {
    const Index each = rows_from(position) / rank.size();
    const Index spare = rows_from(position) % rank.size();
    const Index rows = each + (rank.rank() < spare ? 1 : 0);
    // A rank with no rows still needs the shapes, and takes them from the batch's first sample.
    if (rows > 0) position += rank.rank() * each + std::min(rank.rank(), spare);

    const Index first = index_at(position);
    const Fields model = sample(first);
    Fields batch;
    for (const HostArray& field : model) {
      Shape shape = field.shape;
      shape.insert(0, rows);
      check_shape("DataLoader", shape);
      batch.push_back(HostArray::allocate(field.dtype, shape));
    }
    for (Index row = 0; row < rows; ++row) {
      const Index index = index_at(position + row);
      const Fields fields = row == 0 ? model : sample(index);
      for (std::size_t f = 0; f < fields.size(); ++f) {
        const HostArray& field = fields[f];
        if (field.shape != model[f].shape) {
          fail("DataLoader", "the samples of a batch must have one shape, but field ", f, " is ", model[f].shape,
               " in sample ", first, " and ", field.shape, " in sample ", index);
        }
        std::copy_n(field.data, field.bytes(), batch[f].data + row * field.bytes());
      }
    }
    return batch;
  }

 private:
  // Each epoch has two streams of bits: one for the order, and one from which each sample takes a seed.
  RandomKey stream(std::uint64_t which) const { return {seed, 2 * static_cast<std::uint64_t>(epoch) + which}; }

  Index index_at(Index position) const { return options.shuffle ? shuffled(stream(0), samples, position) : position; }

  Fields sample(Index index) const {
    const Generator::Scope random({philox(stream(1), static_cast<std::uint64_t>(index)).wide(0), 0});
    const NoGrad no_grad;
    return get(index);
  }
};

}  // namespace detail
}  // namespace samegrad
