// Which samples make up each batch, and where a loader stands. Nothing here depends on the type of the dataset.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "samegrad/autograd/grad_mode.hpp"
#include "samegrad/core/random.hpp"
#include "samegrad/data/prefetcher.hpp"
#include "samegrad/data/shuffle.hpp"
#include "samegrad/io/scalars.hpp"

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

/// A loader without its types.
class Batching {
 public:
  /// One loop over the loader.
  struct Pass {
    Prefetcher batches;
    Index start;
    Index serial;
  };

  SG_DETAIL_OUTLINE Batching(std::function<Fields(Index)> get, Index samples, const data::DataLoaderOptions& options,
                             data::Rank rank)
      : plan_{std::move(get), samples, options, rank} {
    if (samples < 0) fail(op, "the dataset's size cannot be negative, got ", samples);
    if (options.batch_size < 1) fail(op, "batch_size must be at least 1, got ", options.batch_size);
    if (options.num_workers < 0 || options.num_workers > 1024) {
      fail(op, "num_workers must be from 0 to 1024, got ", options.num_workers);
    }
    if (options.prefetch_factor < 1 || options.prefetch_factor > 1024) {
      fail(op, "prefetch_factor must be from 1 to 1024, got ", options.prefetch_factor);
    }
    plan_.seed = options.seed ? *options.seed : draw_seed(options.shuffle);
  }

  Index size() const { return plan_.batches_from(0); }
  Index epoch() const { return plan_.epoch; }

  void set_epoch(Index epoch) {
    if (epoch < 0 || epoch > max_epoch) fail(op, "an epoch must be from 0 to 2^62, got ", epoch);
    if (!resuming_ || epoch != plan_.epoch) move_to(epoch, 0);
  }

  std::unique_ptr<Pass> begin() {
    if (position_ > 0 && !resuming_) move_to(plan_.epoch + 1, 0);  // the last loop was left early
    resuming_ = false;
    const auto make = [plan = plan_, start = position_, device = Cpu{}](Index batch) {
      const OnDevice on(device);
      return plan.batch_from(start + batch * plan.options.batch_size);
    };
    const Index workers = plan_.options.num_workers;
    // NOLINTNEXTLINE(modernize-make-unique): a Prefetcher cannot be moved
    return std::unique_ptr<Pass>(new Pass{
        {make, plan_.batches_from(position_), workers, workers * plan_.options.prefetch_factor}, position_, ++serial_});
  }

  /// The epoch ends only when a batch past its last is asked for. A run that was saved at its last batch therefore
  /// resumes with an empty loop, and goes on to whatever follows the loop.
  std::optional<Fields> next(Pass& pass) {
    if (pass.serial != serial_) {
      fail(op, "it was restarted or restored during a loop over it; for a second loop, use a copy of the loader");
    }
    if (pass.batches.finished()) {
      move_to(plan_.epoch + 1, 0);
      return std::nullopt;
    }
    const Index start = pass.start + pass.batches.taken() * plan_.options.batch_size;
    Fields batch = pass.batches.take();
    position_ = start + plan_.rows_from(start);
    return batch;
  }

  SG_DETAIL_OUTLINE StateDict state_dict() const {
    StateDict state;
    set_scalar(state, "seed", static_cast<Index>(plan_.seed));
    set_scalar(state, "epoch", plan_.epoch);
    set_scalar(state, "position", position_);
    set_scalar(state, "samples", plan_.samples);
    set_scalar(state, "shuffle", Index{plan_.options.shuffle});
    return state;
  }

  SG_DETAIL_OUTLINE void load_state_dict(const StateDict& state) {
    constexpr const char* load = "DataLoader::load_state_dict";
    const auto [seed, epoch, position, samples, shuffle] =
        get_scalars<Index, 5>(load, state, {"seed", "epoch", "position", "samples", "shuffle"});
    if (samples != plan_.samples)
      fail(load, "the state is for ", samples, " samples, and the dataset has ", plan_.samples);
    if (shuffle != Index{plan_.options.shuffle}) {
      fail(load, "the state has shuffle = ", shuffle, ", and the loader has ", Index{plan_.options.shuffle});
    }
    if (epoch < 0 || epoch > max_epoch || position < 0 || position > samples) {
      fail(load, "there is no position ", position, " in epoch ", epoch, " of ", samples, " samples");
    }
    plan_.seed = static_cast<std::uint64_t>(seed);
    move_to(epoch, position);
    resuming_ = true;
  }

 private:
  static constexpr const char* op = "DataLoader";
  static constexpr Index max_epoch = Index{1} << 62;

  // A loader that does not shuffle uses up no random numbers, so one rank alone may make one to validate with.
  static std::uint64_t draw_seed(bool shuffle) {
    const Ref<Generator> generator = Generator::current();
    return philox(shuffle ? generator->take() : generator->peek(), ~std::uint64_t{0}).wide(0);
  }

  void move_to(Index epoch, Index position) {
    plan_.epoch = epoch;
    position_ = position;
    resuming_ = false;
    ++serial_;
  }

  BatchPlan plan_;
  Index position_ = 0;     // samples handed out in this epoch, by all ranks together
  bool resuming_ = false;  // the position was loaded, and the next loop starts there
  Index serial_ = 0;       // of the one loop that may advance the position
};

}  // namespace detail
}  // namespace samegrad
