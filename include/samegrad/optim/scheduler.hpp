// What all learning-rate schedules share: a position, and the way that a rate reaches the optimizer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/optim/optimizer_base.hpp"

namespace samegrad {
namespace detail {

/// A schedule's value at one step, for one group.
struct Scheduled {
  double lr;
  std::optional<double> momentum{};
  /// The rate is `floor + (initial - floor) * factor`, so a change that someone else made to it can be carried along.
  bool carries = false;
  double factor = 1;
  double floor = 0;
};

inline Scheduled decayed(double initial, double factor, double floor = 0) {
  return {factor == 1 ? initial : floor + (initial - floor) * factor, std::nullopt, true, factor, floor};
}

using RateSchedule = std::function<Scheduled(std::int64_t step, std::size_t group, double initial_lr)>;

}  // namespace detail

namespace optim {

/// Sets an optimizer's learning rates as a function of the number of calls to `step`. Every schedule converts to this.
class LRScheduler {
 public:
  /// Moves on by one, unless a gradient scaler has skipped every step of the optimizer since the last call.
  void step() {
    if (progress() != Progress::only_skips) move_to(position_ + 1, true);
    forget_progress();
  }

  /// Jumps to a position, with the rates that the schedule alone gives there. Unlike `step`, it never asks the device
  /// about skips.
  void set_last_epoch(std::int64_t position) {
    detail::checked(name_, "the position", static_cast<double>(position), detail::from_zero);
    move_to(position, false);
  }
  std::int64_t last_epoch() const { return position_; }

  /// The current rate of each group.
  std::vector<double> get_last_lr() const { return optimizer_->rates(); }

  /// The position and the rates. The constructor's arguments are not included.
  StateDict state_dict() const {
    StateDict out;
    detail::put_number(out, "last_epoch", position_);
    detail::put_number(out, "progress", static_cast<std::int64_t>(progress()));
    for (const auto& [g, key] : optimizer_->group_keys()) {
      detail::put_number(out, key + "lr", optimizer_->lr(g));
      detail::put_number(out, key + "initial_lr", initial_lr(g));
    }
    return out;
  }

  /// Also sets the optimizer's rates. Changes nothing if it throws.
  void load_state_dict(const StateDict& state) {
    detail::SavedState saved(name_, state);
    const std::int64_t position = saved.count("last_epoch");
    const auto loaded_progress = static_cast<Progress>(saved.count("progress", {0, 2, true}));
    std::vector<Setting> settings;
    for (const auto& [g, key] : optimizer_->group_keys()) {
      const double initial = saved.number(key + "initial_lr");
      settings.push_back({g, initial, saved.number(key + "lr"), schedule_(position, g, initial).momentum});
    }
    saved.finish();
    apply(position, settings);
    forget_progress();
    earlier_ = loaded_progress;
  }

 protected:
  /// Sets the rates of position 0.
  LRScheduler(const char* name, OptimizerBase& optimizer, detail::RateSchedule schedule)
      : name_(name), optimizer_(detail::state_of(optimizer)), schedule_(std::move(schedule)) {
    move_to(0, true);
    forget_progress();
  }

 private:
  friend class SequentialLR;

  enum class Progress : std::uint8_t { none, only_skips, stepped };

  struct Setting {
    std::size_t group;
    double initial_lr;
    double lr;
    std::optional<double> momentum;
  };

  double initial_lr(std::size_t g) const { return optimizer_->groups[g].initial_lr.value_or(optimizer_->lr(g)); }

  Progress progress() const {
    const detail::StepTally now = optimizer_->tally();
    const Progress recent = now.taken > seen_.taken       ? Progress::stepped
                            : now.skipped > seen_.skipped ? Progress::only_skips
                                                          : Progress::none;
    return std::max(earlier_, recent);
  }
  void forget_progress() {
    seen_ = optimizer_->tally();
    earlier_ = Progress::none;
  }

  void move_to(std::int64_t position, bool carry_changes) {
    std::vector<Setting> settings;
    for (std::size_t g = 0; g < optimizer_->groups.size(); ++g) {
      const double initial = initial_lr(g);
      const double current = optimizer_->lr(g);
      detail::Scheduled next = schedule_(position, g, initial);
      if (carry_changes && next.carries) {
        const detail::Scheduled before =
            position == 0 ? detail::Scheduled{initial} : schedule_(position - 1, g, initial);
        if (current != before.lr) {
          next.lr = before.factor == 0 ? current + (next.lr - before.lr)
                                       : next.floor + (current - next.floor) * (next.factor / before.factor);
        }
      }
      settings.push_back({g, initial, detail::checked(name_, "the learning rate", next.lr), next.momentum});
    }
    apply(position, settings);
  }

  void apply(std::int64_t position, const std::vector<Setting>& settings) {
    for (const Setting& setting : settings) {
      if (setting.momentum) optimizer_->set_momentum(name_, setting.group, *setting.momentum);
      optimizer_->set_lr(setting.group, setting.lr);
      optimizer_->groups[setting.group].initial_lr = setting.initial_lr;
    }
    position_ = position;
  }

  const char* name_;
  std::shared_ptr<detail::OptimizerState> optimizer_;
  detail::RateSchedule schedule_;
  std::int64_t position_ = 0;
  detail::StepTally seen_;
  Progress earlier_ = Progress::none;  // made before the loaded state was saved
};

/// Follows each schedule in turn, from its start. `milestones` are the positions at which the next one takes over.
class SequentialLR final : public LRScheduler {
 public:
  SequentialLR(OptimizerBase& optimizer, const std::vector<LRScheduler>& schedulers,
               const std::vector<std::int64_t>& milestones)
      : LRScheduler("SequentialLR", optimizer, join(optimizer, schedulers, milestones)) {}

 private:
  static detail::RateSchedule join(OptimizerBase& optimizer, const std::vector<LRScheduler>& schedulers,
                                   std::vector<std::int64_t> starts) {
    if (schedulers.size() != starts.size() + 1) {
      detail::fail("SequentialLR", "there must be one milestone fewer than schedulers, got ", starts.size(), " and ",
                   schedulers.size());
    }
    starts.insert(starts.begin(), 0);
    std::vector<detail::RateSchedule> parts;
    for (std::size_t i = 0; i < starts.size(); ++i) {
      if (schedulers[i].optimizer_ != detail::state_of(optimizer)) {
        detail::fail("SequentialLR", "scheduler ", i, " belongs to another optimizer");
      }
      if (i > 0 && starts[i] < starts[i - 1]) {
        detail::fail("SequentialLR", "milestones must rise from 0, got ", starts[i], " after ", starts[i - 1]);
      }
      parts.push_back(schedulers[i].schedule_);
    }
    return [parts, starts](std::int64_t step, std::size_t group, double initial) {
      const auto i =
          static_cast<std::size_t>(std::upper_bound(starts.begin(), starts.end(), step) - starts.begin() - 1);
      detail::Scheduled value = parts[i](step - starts[i], group, initial);
      if (step == starts[i]) value.carries = false;
      return value;
    };
  }
};

}  // namespace optim
}  // namespace samegrad
