// Where a loader stands among its epochs and batches, and how it goes on from there.
#pragma once

#include <algorithm>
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
  /// One iterator's way through an epoch. It is a look at the first batch, which leaves the loader where it was, until
  /// it is compared with the end or advanced; from then on it is a loop.
  struct Pass {
    std::optional<Prefetcher> batches;
    Index epoch = 0;
    Index start = 0;
    Index serial = 0;
    bool is_loop = false;
  };

  SG_DETAIL_OUTLINE Batching(ReadSample get, Index samples, std::uint64_t dataset,
                             const data::DataLoaderOptions& options, BatchPlan::Parts parts, ReadBatch collate)
      : plan_{std::make_shared<DatasetProbe>(std::move(get), samples), samples, dataset, options, parts} {
    if (samples < 0) fail(op, "the dataset's size cannot be negative, got ", samples);
    if (options.batch_size < 1) fail(op, "batch_size must be at least 1, got ", options.batch_size);
    if (options.num_workers < 0 || options.num_workers > 1024) {
      fail(op, "num_workers must be from 0 to 1024, got ", options.num_workers);
    }
    if (options.prefetch_factor < 1 || options.prefetch_factor > 1024) {
      fail(op, "prefetch_factor must be from 1 to 1024, got ", options.prefetch_factor);
    }
    plan_.collate = std::move(collate);
    plan_.seed = options.seed ? *options.seed : draw_seed(options.shuffle);
  }

  Index size() const { return plan_.batches_from(0); }
  Index epoch() const { return plan_.epoch + (was_left() ? 1 : 0); }

  void set_epoch(Index epoch) {
    if (epoch < 0 || epoch > max_epoch) fail(op, "an epoch must be from 0 to 2^62, got ", epoch);
    if (in_loop_ || epoch != plan_.epoch) move_to(epoch, 0);
  }

  std::shared_ptr<Pass> begin() {
    if (in_loop_) move_to(plan_.epoch + 1, 0);
    auto pass = std::make_shared<Pass>();
    pass->serial = ++serial_;
    return pass;
  }

  /// The first batch of a pass that is not yet a loop. Each look in a row shows that of one epoch later, so that a
  /// program which takes all its batches so does not train on one.
  std::optional<HostBatch> look(Pass& pass) {
    open(pass, plan_.epoch + looks_, looks_ == 0 ? position_ : 0);
    ++looks_;
    if (pass.batches->finished()) return std::nullopt;
    return pass.batches->take();
  }

  void make_loop(const std::shared_ptr<Pass>& pass) {
    if (!pass->batches) open(*pass, plan_.epoch, position_);
    check_current(*pass);
    pass->is_loop = in_loop_ = true;
    loop_ = pass;
    looks_ = 0;
    plan_.epoch = pass->epoch;
    position_ = std::min(pass->start + pass->batches->taken() * plan_.options.batch_size, plan_.samples);
  }

  /// The epoch ends only when a batch past its last is asked for. A run that was saved at its last batch therefore
  /// resumes with an empty loop, and goes on to whatever follows the loop.
  std::optional<HostBatch> next(Pass& pass) {
    check_current(pass);
    if (pass.batches->finished()) {
      move_to(plan_.epoch + 1, 0);
      return std::nullopt;
    }
    const Index start = pass.start + pass.batches->taken() * plan_.options.batch_size;
    HostBatch batch = pass.batches->take();
    position_ = start + batch.rows;
    return batch;
  }

  SG_DETAIL_COMPILED StateDict state_dict() const {
    StateDict state;
    put_number(state, "seed", static_cast<Index>(plan_.seed));
    put_number(state, "epoch", epoch());
    put_number(state, "position", was_left() ? 0 : position_);
    put_number(state, "samples", plan_.samples);
    put_number(state, "shuffle", Index{plan_.options.shuffle});
    if (looks_ > 0) put_number(state, "looks", looks_);
    return state;
  }

  SG_DETAIL_COMPILED void load_state_dict(StateDict state) {
    constexpr const char* load = "DataLoader::load_state_dict";
    if (!state.contains("looks")) put_number(state, "looks", Index{0});
    const auto [seed, epoch, position, samples, shuffle, looks] =
        get_scalars<Index, 6>(load, state, {"seed", "epoch", "position", "samples", "shuffle", "looks"});
    if (samples != plan_.samples)
      fail(load, "the state is for ", samples, " samples, and the dataset has ", plan_.samples);
    if (shuffle != Index{plan_.options.shuffle}) {
      fail(load, "the state has shuffle = ", shuffle, ", and the loader has ", Index{plan_.options.shuffle});
    }
    if (epoch < 0 || epoch > max_epoch || position < 0 || position > samples || looks < 0 || looks >= max_epoch) {
      fail(load, "there is no position ", position, " in epoch ", epoch, " of ", samples, " samples");
    }
    plan_.seed = static_cast<std::uint64_t>(seed);
    move_to(epoch, position);
    looks_ = looks;
  }

 private:
  static constexpr const char* op = "DataLoader";
  static constexpr Index max_epoch = Index{1} << 62;

  // A loader that does not shuffle uses up no random numbers, so one rank alone may make one to validate with.
  static std::uint64_t draw_seed(bool shuffle) {
    const Ref<Generator> generator = Generator::current();
    return philox(shuffle ? generator->take() : generator->peek(), ~std::uint64_t{0}).wide(0);
  }

  /// Whether the last loop was left early, which ends its epoch.
  bool was_left() const { return in_loop_ && loop_.expired(); }

  void check_current(const Pass& pass) const {
    if (pass.serial == serial_) return;
    fail(op, "it was restarted or restored during a loop over it; for a second loop, use a copy of the loader");
  }

  SG_DETAIL_COMPILED void open(Pass& pass, Index epoch, Index start) const {
    check_current(pass);
    pass.epoch = epoch;
    pass.start = start;
    BatchPlan plan = plan_;
    plan.epoch = epoch;
    const auto make = [plan, start, device = Cpu{}](Index batch) {
      const OnDevice on(device);
      return plan.batch_from(start + batch * plan.options.batch_size);
    };
    const Index workers = plan.options.num_workers;
    pass.batches.emplace(make, plan.batches_from(start), workers, workers * plan.options.prefetch_factor);
  }

  void move_to(Index epoch, Index position) {
    plan_.epoch = epoch;
    position_ = position;
    in_loop_ = false;
    looks_ = 0;
    ++serial_;
  }

  BatchPlan plan_;
  Index position_ = 0;  // samples handed out in this epoch, by all ranks together
  bool in_loop_ = false;
  std::weak_ptr<Pass> loop_;
  Index looks_ = 0;   // since the last loop
  Index serial_ = 0;  // of the one pass that may advance the position
};

}  // namespace samegrad::detail
