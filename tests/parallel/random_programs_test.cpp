// Seeded random programs give one device's loss, gradients of two orders and buffers however the batch is split.
// SG_TEST_ROUNDS sets how many programs are built around each operation.
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "parallel/random_operations.hpp"
#include "parallel/strategies.hpp"

namespace random_programs_test {

using test::RandomProgram;
using Value = RandomProgram::Value;

struct NoWeights {
  SG_MODULE()
};

struct Outcome {
  std::string text;
  Value input_gradient;                     // of this process's rows
  std::vector<std::optional<Value>> whole;  // the loss, the leaves' gradients and the buffers
};

/// Four dimensions, few elements and moderate values, ready for the next operation.
Value tidy(RandomProgram& p, Value x) {
  if (x.dim() > 4) x = x.flatten(3);
  while (x.dim() < 4) x = x.unsqueeze(p.coin() ? x.dim() : p.below(x.dim() + 1));
  for (int d = 0; d < 4; ++d) {
    if (x.size(d) > 7) x = x.narrow(d, 0, 7);
  }
  return p.coin() ? x : Value(tanh(x / 4));
}

/// The program of this seed holds operation number `seed`, among others. Without a strategy nothing is split.
Outcome run(unsigned seed, const test::Strategy* s, std::optional<sg::parallel::Reproducible> policy = {}) {
  NoWeights model;
  sg::manual_seed(seed);
  const sg::DataParallel dp(model, s != nullptr ? *s : test::local(1), policy);
  RandomProgram p(seed, [&](const Value& x, std::int64_t dim) { return s ? dp.split(s->own_rows(x, dim), dim) : x; });

  const Value batch = p.constant({1 + p.below(7), 1 + p.below(3), 1 + p.below(4), 1 + p.below(4)});
  const Value input = (s != nullptr ? s->own_rows(batch) : batch).clone().requires_grad_();
  p.results.push_back(s != nullptr ? dp.split(input) : input);

  Outcome outcome;
  const auto& operations = test::random_operations();
  const std::int64_t featured = p.below(3);
  for (int step = 0; step < 5; ++step) {
    const auto choice = step == featured ? seed : static_cast<std::size_t>(p.below(1000));
    const test::RandomOperation& operation = operations[choice % operations.size()];
    const Value x = p.results[p.below(4) > 0 ? p.results.size() - 1 : static_cast<std::size_t>(p.below(step + 1))];
    const std::int64_t d = p.dim();
    outcome.text += sg::detail::text(operation.text, " on ", x.shape(), ", d = ", d, "\n");
    INFO(outcome.text);
    p.results.push_back(tidy(p, operation.run(p, x, d)));
  }

  Value loss = sum(p.results[0]);
  for (const Value& result : std::vector(p.results)) loss = loss + mean(result * p.data(result.shape()));
  std::vector<Value> sources = p.leaves;
  sources.push_back(p.results[0]);
  for (const Value& slope : sg::autograd::grad(loss, sources, {.create_graph = true, .allow_unused = true})) {
    if (slope.defined()) loss = loss + mean(sin(slope));
  }
  loss.backward();
  outcome.input_gradient = input.grad().value();
  outcome.whole.emplace_back(loss);
  for (const Value& leaf : p.leaves) outcome.whole.push_back(leaf.grad());
  outcome.whole.insert(outcome.whole.end(), p.buffers.begin(), p.buffers.end());
  return outcome;
}

void check_same(const Outcome& actual, const Outcome& expected, const test::Strategy& s, test::Tolerance tolerance) {
  test::check_close(actual.input_gradient, s.own_rows(expected.input_gradient), tolerance);
  REQUIRE(actual.whole.size() == expected.whole.size());
  for (std::size_t i = 0; i < actual.whole.size(); ++i) {
    INFO("result " << i);
    const std::optional<Value>& mine = actual.whole[i];
    const std::optional<Value>& theirs = expected.whole[i];
    REQUIRE(mine.has_value() == theirs.has_value());
    if (mine && theirs) test::check_close(*mine, *theirs, tolerance);
  }
}

TEST_CASE("Random programs give one device's results, and under Reproducible its bits", "[ranks]") {
  const char* rounds = std::getenv("SG_TEST_ROUNDS");
  const std::size_t programs = test::random_operations().size() * (rounds != nullptr ? std::stoul(rounds) : 1);
  const std::vector<test::Strategy> strategies = test::strategies();
  const test::Strategy one = test::local(1);
  for (unsigned seed = 0; seed < programs; ++seed) {
    INFO("seed " << seed);
    const sg::parallel::Reproducible policy{.shards = seed % 2 == 0 ? 8 : 2 + static_cast<int>(seed % 5)};
    const Outcome unsplit = run(seed, nullptr);
    INFO(unsplit.text);
    REQUIRE(std::isfinite(unsplit.whole[0].value().item()));
    const Outcome fixed = run(seed, &one, policy);
    check_same(fixed, unsplit, one, {1e-10, 1e-10});
    for (const test::Strategy& s : strategies) {
      INFO(s);
      check_same(run(seed, &s), unsplit, s, {1e-10, 1e-10});
      check_same(run(seed, &s, policy), fixed, s, {});
    }
  }
}

}  // namespace random_programs_test
