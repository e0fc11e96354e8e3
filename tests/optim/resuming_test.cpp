// Every order in which a schedule can be resumed or joined. Expected rates are the schedules' formulas.
#include <cmath>
#include <numbers>

#include "support/tensors.hpp"

namespace resuming_test {

namespace optim = sg::optim;

struct Run {
  sg::nn::Linear<double, test::Device> net{1, 1};
  optim::Sgd<double, test::Device> opt{net.parameters(), {.lr = 0.4}};

  void check_rate(double expected, std::size_t group = 0, test::Caller caller = test::Caller()) const {
    test::check_values({opt.options(group).lr}, {expected}, {1e-12, 0}, caller);
  }
};

double cosine(double step, double total) { return 0.2 * (1 + std::cos(std::numbers::pi * step / total)); }

struct Saved {
  sg::StateDict optimizer;
  sg::StateDict schedule;

  Saved() {
    Run run;
    optim::CosineAnnealingLR original(run.opt, 50);
    for (int step = 0; step < 30; ++step) original.step();
    optimizer = run.opt.state_dict();
    schedule = original.state_dict();
  }
};

TEST_CASE("A schedule resumes in any order, by its state or its position, and with other arguments") {
  const Saved saved;
  for (const int total : {50, 100}) {
    for (const bool by_position : {false, true}) {
      for (int load_at = 0; load_at < 3; ++load_at) {
        INFO("T_max " << total << (by_position ? ", by position" : "") << ", the optimizer loaded at " << load_at);
        Run run;
        if (load_at == 0) run.opt.load_state_dict(saved.optimizer);
        optim::CosineAnnealingLR schedule(run.opt, total);
        if (load_at == 1) run.opt.load_state_dict(saved.optimizer);
        by_position ? schedule.set_last_epoch(30) : schedule.load_state_dict(saved.schedule);
        if (load_at == 2) run.opt.load_state_dict(saved.optimizer);
        run.check_rate(cosine(30, total));
        schedule.step();
        run.check_rate(cosine(31, total));
      }
    }
  }
}

TEST_CASE("A schedule that was left at its start, or is of another type, is refused") {
  const Saved saved;
  Run run;
  optim::StepLR other(run.opt, 10);
  CHECK_ERROR(other.load_state_dict(saved.schedule), "CosineAnnealingLR", "StepLR");
  run.check_rate(0.4);
  run.opt.load_state_dict(saved.optimizer);
  CHECK_ERROR(other.step(), "still at its start", "set_last_epoch");
}

TEST_CASE("A group that is made during a warm-up reaches the full rate") {
  Run run;
  optim::LinearLR warm_up(run.opt, 0.01, 1, 10);
  run.opt.add_group({"bias"}).weight_decay = 0;
  for (int step = 0; step < 10; ++step) warm_up.step();
  run.check_rate(0.4, 0);
  run.check_rate(0.4, 1);
}

TEST_CASE("A plateau is one whatever the metric's sign") {
  for (const optim::PlateauMode mode : {optim::PlateauMode::min, optim::PlateauMode::max}) {
    for (const double metric : {2.5, -2.5}) {
      Run run;
      optim::ReduceLROnPlateau schedule(run.opt, {.mode = mode, .patience = 2});
      for (int step = 0; step < 4; ++step) schedule.step(metric);
      run.check_rate(0.04);
    }
  }
}

}  // namespace resuming_test
