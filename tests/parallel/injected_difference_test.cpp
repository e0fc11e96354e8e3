// One rank of a seeded random training program does one thing differently. The job then either stops on every rank, or
// ends with one process's weights. SG_TEST_ROUNDS multiplies the number of programs.
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "parallel/random_operations.hpp"
#include "parallel/strategies.hpp"

namespace injected_difference_test {

using test::RandomProgram;
using Value = RandomProgram::Value;

enum class Change {
  constant,
  operand,
  weight,
  rate,
  gradient,
  draw,
  seed,
  operation,
  skipped_step,
  frozen,
  evaluation
};
constexpr unsigned changes = 11;

struct Injection {
  Change change;
  int step;
  int rank;
  double size;
};

struct Model {
  sg::nn::Parameter<double, test::Device> first{sg::randn<double>({1, 2, 3, 3}, test::Device{})};
  sg::nn::Parameter<double, test::Device> second{sg::randn<double>({1}, test::Device{})};
  SG_MODULE(first, second)
};

Value train(unsigned seed, const test::Strategy& s, std::optional<Injection> injection) {
  sg::manual_seed(seed);
  Model model;
  const sg::DataParallel dp(model, s);
  sg::optim::Sgd opt(model.parameters(), {.lr = 0.1, .momentum = 0.5});
  const auto& operations = test::random_operations();
  for (int step = 0; step < 3; ++step) {
    const auto now = [&](Change change) {
      return injection && injection->change == change && injection->step == step && injection->rank == s.rank;
    };
    const auto nudge = [&](Change change) { return now(change) ? injection->size : 0.0; };
    RandomProgram p(3 * seed + static_cast<unsigned>(step),
                    [&](const Value& x, std::int64_t dim) { return dp.split(s.own_rows(x, dim), dim); });
    if (now(Change::weight)) model.first.detach().flatten()[seed % 18].add_(injection->size);
    if (now(Change::rate)) opt.set_lr(0.1 + injection->size);
    if (now(Change::draw)) sg::rand<double>({});
    if (now(Change::seed)) sg::manual_seed(seed + 1);
    if (now(Change::frozen)) model.second.requires_grad_(false);
    if (now(Change::evaluation)) CHECK(std::isfinite(sum(exp(model.first * model.second)).item()));

    Value x = dp.split(s.own_rows(p.constant({1 + p.below(7), 2, 3, 3})));
    x = dropout(x * model.first * (0.5 + nudge(Change::constant)), 0.2, true) +
        Value(p.constant({3}) + nudge(Change::operand));
    if (now(Change::operation)) x = sin(x);
    p.results.push_back(x);
    const Value y = operations[static_cast<std::size_t>(p.below(1000)) % operations.size()].run(p, x, p.dim());
    opt.zero_grad();
    (mean(tanh(y * model.second)) + mean(x)).backward();
    if (now(Change::gradient)) model.first.set_grad(*model.first.grad() + injection->size);
    if (!now(Change::skipped_step)) opt.step();
  }
  dp.on_first_rank([] {});
  return sg::cat({model.first.detach().flatten(), model.second.detach()});
}

TEST_CASE("A random difference on one rank stops every rank, or changes nothing", "[ranks]") {
  const test::Strategy s = test::strategies().back();
  if (s.ranks == 1) SG_SKIP("it needs several ranks");
  if (!std::is_same_v<test::Device, sg::Cpu>) SG_SKIP("with NCCL a disagreement ends the job");
  const char* rounds = std::getenv("SG_TEST_ROUNDS");
  for (unsigned seed = 0; seed < 6 * changes * (rounds != nullptr ? std::stoul(rounds) : 1); ++seed) {
    std::mt19937 engine(seed);
    const auto below = [&](int count) { return static_cast<int>(engine() % static_cast<unsigned>(count)); };
    const Injection injection{static_cast<Change>(seed % changes), below(3), below(s.ranks),
                              std::pow(10.0, -below(10))};
    INFO("seed " << seed << ": change " << seed % changes << " at step " << injection.step << " on rank "
                 << injection.rank);
    const Value expected = train(seed, test::local(1), std::nullopt);
    test::check_close(train(seed, s, std::nullopt), expected, {1e-12, 1e-12});
    if (injection.change == Change::evaluation) {
      test::check_close(train(seed, s, injection), expected, {1e-12, 1e-12});
    } else {
      CHECK_ERROR(train(seed, s, injection), "have come apart");
    }
  }
}

}  // namespace injected_difference_test
