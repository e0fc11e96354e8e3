// Where a loader stands among its epochs and batches, and how it goes on from there.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "samegrad/data/batch_plan.hpp"
#include "samegrad/io/scalars.hpp"

namespace samegrad::detail {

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
    put_number(state, "seed", static_cast<Index>(plan_.seed));
    put_number(state, "epoch", plan_.epoch);
    put_number(state, "position", position_);
    put_number(state, "samples", plan_.samples);
    put_number(state, "shuffle", Index{plan_.options.shuffle});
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

}  // namespace samegrad::detail
