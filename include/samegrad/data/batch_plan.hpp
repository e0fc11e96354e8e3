// Which samples make up each batch. Nothing here depends on the type of the dataset.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "samegrad/autograd/grad_mode.hpp"
#include "samegrad/core/digest.hpp"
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

/// Which of several processes this is: `{rank, size}`, or anything with `rank()` and `size()`, such as a strategy.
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

using ReadSample = std::function<Fields(Index)>;

/// What a `collate_fn` made of a whole batch.
struct Collated {
  Fields fields;
  std::vector<Index> sample_ends;  // if each sample has rows of its own
};

/// Calls its argument with the number of each sample in turn, and then with -1, while the right random numbers run.
using SampleFeed = FunctionRef<void(FunctionRef<void(Index)>)>;
using ReadBatch = std::function<Collated(SampleFeed)>;

/// Tells whether the loaders of two ranks that know nothing of each other serve one dataset.
class DatasetProbe {
 public:
  DatasetProbe(ReadSample read, Index samples) : get(std::move(read)), samples_(samples) {}

  const ReadSample get;

  std::uint64_t name() const {
    std::call_once(named_, [&] {
      Fingerprint name;
      for (const Index index : {Index{0}, samples_ / 2, samples_ - 1}) {
        const Generator::Scope random({0, 0});
        const NoGrad no_grad;
        for (const HostArray& field : get(index)) {
          name.add(field.shape).add(std::uint64_t{digest_of({field.data, field.shape.numel(), field.dtype})});
        }
      }
      name_ = name.add(samples_).value();
    });
    return name_;
  }

 private:
  Index samples_;
  mutable std::once_flag named_;
  mutable std::uint64_t name_ = 0;
};

class PlannedBatch final : public LoadedBatch {
 public:
  explicit PlannedBatch(std::weak_ptr<const DatasetProbe> source) : source_(std::move(source)) {}

  std::uint64_t dataset() const override {
    const auto source = source_.lock();
    return source ? source->name() : 0;
  }

 private:
  std::weak_ptr<const DatasetProbe> source_;  // a batch must not keep a whole dataset in memory
};

/// All that fixes the batches of an epoch. Workers have a copy, and so never look at the loader.
struct BatchPlan {
  /// Each batch is cut evenly into `count` parts, of which this process reads [first, end).
  struct Parts {
    Index count;
    Index first;
    Index end;
  };

  std::shared_ptr<const DatasetProbe> source;
  Index samples = 0;
  std::uint64_t dataset = 0;  // what the dataset says of its samples without reading them
  data::DataLoaderOptions options;
  Parts parts{};
  std::uint64_t seed = 0;
  Index epoch = 0;
  ReadBatch collate = {};

  Index batches_from(Index position) const {
    const Index left = samples - position;
    return left / options.batch_size + (!options.drop_last && left % options.batch_size != 0 ? 1 : 0);
  }
  Index rows_from(Index position) const { return std::min(options.batch_size, samples - position); }

  /// This process's rows of the batch that starts at `position` in the epoch's order.
  SG_DETAIL_COMPILED HostBatch batch_from(Index position) const {
    HostBatch batch{{}, rows_from(position), describe(position)};
    if (collate) return collated(std::move(batch), position);
    const auto bound = [&](Index part) { return even_bound(batch.rows, part); };
    const Index rows = bound(parts.end) - bound(parts.first);
    // A rank with no rows still needs the shapes, and takes them from the batch's first sample.
    if (rows > 0) position += bound(parts.first);

    bool drew = false;
    const Index first = index_at(position);
    const Fields model = sample(first, drew);
    for (const HostArray& field : model) {
      Shape shape = field.shape;
      shape.insert(0, rows);
      check_shape("DataLoader", shape);
      batch.fields.push_back(HostArray::allocate(field.dtype, shape));
    }
    for (Index row = 0; row < rows; ++row) {
      const Index index = index_at(position + row);
      const Fields fields = row == 0 ? model : sample(index, drew);
      for (std::size_t f = 0; f < fields.size(); ++f) {
        const HostArray& field = fields[f];
        if (field.shape != model[f].shape) {
          fail("DataLoader", "the samples of a batch must have one shape, but field ", f, " is ", model[f].shape,
               " in sample ", first, " and ", field.shape, " in sample ", index);
        }
        std::copy_n(field.data, field.bytes(), batch.fields[f].data + row * field.bytes());
      }
    }
    if (drew) batch.source->seed = Fingerprint().add(seed).add(epoch).value();
    return batch;
  }

 private:
  // Each epoch has two streams of bits: one for the order, and one from which each sample takes a seed.
  RandomKey stream(std::uint64_t which) const { return {seed, 2 * static_cast<std::uint64_t>(epoch) + which}; }

  Index index_at(Index position) const { return options.shuffle ? shuffled(stream(0), samples, position) : position; }

  Ref<LoadedBatch> describe(Index position) const {
    Fingerprint name;
    if (options.shuffle) name.add(seed).add(epoch);
    Ref<LoadedBatch> batch = make_ref<PlannedBatch>(source);
    batch->samples = name.add(dataset).add(samples).add(position).add(rows_from(position)).value();
    batch->rank = parts.first;
    batch->ranks = parts.count;
    return batch;
  }

  Index even_bound(Index rows, Index part) const {
    return rows / parts.count * part + std::min(part, rows % parts.count);
  }

  /// Runs `work` with the random numbers that `number` has in this epoch.
  void with_draws(Index number, bool& drew, FunctionRef<void()> work) const {
    const Generator::Scope random({philox(stream(1), static_cast<std::uint64_t>(number)).wide(0), 0});
    const NoGrad no_grad;
    work();
    drew = drew || Generator::current()->peek().call != 0;
  }

  Fields sample(Index index, bool& drew) const {
    Fields fields;
    with_draws(index, drew, [&] { fields = source->get(index); });
    return fields;
  }

  /// Every process collates the whole batch, so that padding and the like are those of one, and keeps its own rows.
  SG_DETAIL_COMPILED HostBatch collated(HostBatch batch, Index position) const {
    bool drew = false;
    Collated whole = collate([&](FunctionRef<void(Index)> take) {
      for (Index i = 0; i < batch.rows; ++i)
        with_draws(index_at(position + i), drew, [&] { take(index_at(position + i)); });
      with_draws(samples + position, drew, [&] { take(-1); });
    });
    if (drew) batch.source->seed = Fingerprint().add(seed).add(epoch).value();
    const Shape first = whole.fields[0].shape;
    for (const HostArray& field : whole.fields) {
      if (field.shape.empty() || field.shape[0] != (whole.sample_ends.empty() ? first[0] : whole.sample_ends.back())) {
        fail("DataLoader", "the tensors that collate_fn gives must have the same number of rows, and as many as its ",
             "rows() add up to; got the shapes ", first, " and ", field.shape);
      }
    }
    batch.between_samples = !whole.sample_ends.empty();
    for (Index part = 0; part <= parts.count; ++part) {
      const Index even = even_bound(first[0], part);
      Index nearest = batch.between_samples ? 0 : even;
      for (const Index end : whole.sample_ends) nearest = end - even <= even - nearest ? end : nearest;
      batch.bounds.push_back(nearest);
    }
    const Index begin = batch.bounds[static_cast<std::size_t>(parts.first)];
    for (HostArray& field : whole.fields) {
      field.data += begin * product(field.shape, 1, field.shape.rank()) * field.item();
      field.shape[0] = batch.bounds[static_cast<std::size_t>(parts.end)] - begin;
    }
    batch.fields = std::move(whole.fields);
    return batch;
  }
};

}  // namespace detail
}  // namespace samegrad
