// Programs that would train differently across processes. Each gives one process's weights, or throws on every rank.
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "parallel/strategies.hpp"
#include "samegrad/data/loader.hpp"

namespace coming_apart_test {

using test::Device;
using test::Strategy;
using Tensor = test::Tensor<double>;
using Linear = sg::nn::Linear<double, Device>;
using Parallel = sg::DataParallel<Linear, Strategy>;

/// What a program's loss is made from. `x` and `y` are the process's own rows.
struct Run {
  explicit Run(const Strategy& s)
      : rank(s.rank),
        last(s.ranks > 1 && s.rank == s.ranks - 1),
        dp(net, s),
        x(s.own_rows(all_x)),
        y(s.own_rows(all_y)) {}

  int rank;
  bool last;  // of several
  int step = 0;
  Linear net{2, 1};
  Linear encoder{2, 2};
  Tensor all_x = sg::randn<double>({9, 2}, Device{});
  Tensor all_y = sg::randn<double>({9, 1}, Device{});
  Parallel dp;
  Tensor x;
  Tensor y;
  sg::optim::Sgd<double, Device> opt{net.parameters(), {.lr = 0.1}};

  Tensor loss() const { return mse_loss(dp(x), dp.split(y)); }
};

using Program = std::function<Tensor(Run&)>;

/// Ends as a checkpoint would, with a job for rank 0.
Tensor train(const Strategy& s, const Program& program) {
  sg::manual_seed(1);
  Run run(s);
  for (; run.step < 4; ++run.step) {
    run.opt.zero_grad();
    program(run).backward();
    run.opt.step();
  }
  run.dp.on_first_rank([] {});
  return run.net.weight.detach().clone();
}

void check_right(const Program& program, test::Caller caller = test::Caller()) {
  const Tensor expected = train(test::local(1), program);
  for (const Strategy& s : test::strategies()) test::check_close(train(s, program), expected, {1e-12, 1e-12}, caller);
}

/// Within a process the same program is right.
void check_refused(const Program& program, std::string_view remedy, test::Caller caller = test::Caller()) {
  const Strategy s = test::strategies().back();
  if (s.ranks == 1) return check_right(program, caller);
#ifndef SG_TEST_CUDA  // with NCCL a disagreement is found late and ends the job
  test::check_error([&] { train(s, program); }, {remedy}, caller);
#else
  (void)remedy;
#endif
}

TEST_CASE("A model that is called on a rank's own rows is refused", "[ranks]") {
  check_refused([](Run& r) { return mse_loss(r.net(r.x), r.y); }, "Write dp(x)");
  check_refused([](Run& r) -> Tensor { return r.loss() + mean(square(r.net(r.x))); }, "Write dp(x)");
  check_right([](Run& r) -> Tensor { return r.loss() + sum(square(r.net.weight)); });
}

TEST_CASE("A weight that is used before the split is refused", "[ranks]") {
  check_refused([](Run& r) { return mse_loss(r.dp(r.encoder(r.x)), r.dp.split(r.y)); }, "dp(encoder(dp.split(x)))");
  check_right([](Run& r) { return mse_loss(r.dp(r.encoder(r.dp.split(r.x))), r.dp.split(r.y)); });
}

TEST_CASE("Sizes and statistics of a rank's own rows are refused", "[ranks]") {
  const auto squares = [](Run& r) { return sum(square(r.dp(r.x) - r.dp.split(r.y))); };
  check_refused([&](Run& r) -> Tensor { return squares(r) / r.x.size(0); }, "come apart");
  check_right([&](Run& r) -> Tensor { return squares(r) / r.dp.split(r.x).size(0); });
  check_refused([](Run& r) { return mse_loss(r.dp(r.x - mean(r.x)), r.dp.split(r.y)); }, "split first");
  check_refused([](Run& r) { return mse_loss(r.dp(r.x / amax(abs(r.x), 0)), r.dp.split(r.y)); }, "split first");
  check_refused([](Run& r) { return mse_loss(r.dp(r.dp.split(r.x) - mean(r.x, 0)), r.dp.split(r.y)); }, "unsplit");
  check_right([](Run& r) { return mse_loss(r.dp(r.x - mean(r.x, 1, true)), r.dp.split(r.y)); });
}

TEST_CASE("Noise that is drawn for a rank's own rows is refused", "[ranks]") {
  check_refused([](Run& r) { return mse_loss(r.dp(r.x + randn_like(r.x)), r.dp.split(r.y)); },
                "randn_like(dp.split(x))");
  check_right([](Run& r) {
    const Tensor all = r.dp.split(r.x);
    return mse_loss(r.dp(all + randn_like(all)), r.dp.split(r.y));
  });
}

TEST_CASE("A rank with another rate, or another weight, is refused", "[ranks]") {
  const auto after = [](const std::function<void(Run&)>& change, int step) {
    return [=](Run& r) {
      if (r.last && r.step == step) change(r);
      return r.loss();
    };
  };
  for (const int step : {1, 3}) {
    check_refused(after([](Run& r) { r.opt.set_lr(0.2); }, step), "same options");
    check_refused(after([](Run& r) { r.net.weight.detach()[0][1].add_(1e-9); }, step), "alike on every rank");
  }
}

TEST_CASE("One rank may evaluate alone, and its job's draws and writes reach the others", "[ranks]") {
  check_right([](Run& r) {
    if (r.rank == 0) {
      const sg::NoGrad no_grad;
      CHECK(std::isfinite(mse_loss(r.net(r.all_x), r.all_y).item()));
    }
    r.dp.on_first_rank([&] { r.net.weight.detach().add_(sg::randn<double>({1, 2}, Device{})); });
    return mse_loss(dropout(r.dp(r.x), 0.5, true), r.dp.split(r.y));
  });
}

/// Its samples are their numbers.
auto numbers() { return sg::data::TensorDataset(sg::arange<double>(50).reshape({50, 1}).expand({50, 2}).clone()); }

TEST_CASE("A loader's batch is the whole batch, so the natural program is right", "[ranks]") {
  check_right([](Run& r) -> Tensor {
    sg::data::DataLoader loader(numbers(), {.batch_size = 7, .shuffle = true}, r.dp);
    const auto [x] = *loader.begin();
    CHECK(x.size(0) == 7);
    return sum(square(r.net(r.encoder((x - mean(x)) / 50 + randn_like(x))))) / x.size(0);
  });
}

template <class Loader>
std::size_t distinct_samples(const Parallel& dp, Loader& loader) {
  std::set<double> seen;
  for (const auto& [x] : loader) {
    for (const double number : sg::gather(dp.split(x.to(Device{}))).to_vector()) seen.insert(number);
  }
  return seen.size();
}

TEST_CASE("Loaders give each sample once, or are refused", "[ranks]") {
  const Strategy s = test::strategies().back();
  const sg::data::DataLoaderOptions options{.batch_size = 10, .shuffle = true};
  sg::manual_seed(static_cast<std::uint64_t>(s.rank));
  sg::data::DataLoader early(numbers(), options, {s.rank, s.ranks});
  Linear net{2, 1};
  const Parallel dp(net, s);
  dp.on_first_rank([] { sg::randn<double>({3}); });
  sg::data::DataLoader told(numbers(), options, dp);
  sg::data::DataLoader untold(numbers(), options);
  CHECK(distinct_samples(dp, told) == 50);
  if (s.ranks == 1) return;
  CHECK_ERROR(distinct_samples(dp, early), "differ in seed", "DataLoader(dataset, options, dp)");
  CHECK_ERROR(distinct_samples(dp, untold), "the same samples", "DataLoader(dataset, options, dp)");
#ifndef SG_TEST_CUDA
  sg::data::DataLoader seeded(numbers(), {.batch_size = 10, .shuffle = true, .seed = s.rank}, dp);
  CHECK_ERROR(distinct_samples(dp, seeded), "different samples");
#endif
}

}  // namespace coming_apart_test
