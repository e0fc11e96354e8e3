// The wrapper itself: arguments, gathering, no_sync, traffic and errors. Expected values are arithmetic.
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "parallel/strategies.hpp"

namespace data_parallel_test {

using test::Device;
using Tensor = test::Tensor<double>;
using Parameter = sg::nn::Parameter<double, Device>;

struct Scale {
  Parameter w{test::make<double>({}, {1})};
  SG_MODULE(w)

  Tensor forward(const Tensor& x, double factor = 1) const { return w * x * factor; }
};

struct Several {
  Parameter w{test::make<double>({}, {2})};
  SG_MODULE(w)

  std::tuple<Tensor, std::vector<Tensor>, int> forward(const std::vector<Tensor>& list,
                                                       const std::pair<Tensor, int>& pair,
                                                       const std::optional<Tensor>& absent, int& calls) const {
    ++calls;
    CHECK((list[0].is_split() && list[1].is_split() && pair.first.is_split() && !absent));
    return {w * list[0] + list[1], {pair.first * pair.second}, 7};
  }
};

Tensor count_to(int n) { return sg::arange<double>(1, n + 1, Device{}); }

TEST_CASE("A mean uses the whole batch's denominator, with uneven and empty shards", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    for (const auto& [rows, loss, gradient] : {std::tuple{5, 11.0, 22.0}, {1, 1.0, 2.0}}) {
      Scale net;
      const sg::DataParallel dp(net, s);
      const Tensor out = dp(s.own_rows(count_to(rows)), 2.0);
      CHECK(out.shape() == sg::Shape{rows});
      const Tensor total = mean(square(out / 2));
      total.backward();
      test::check_close(total, {loss});
      test::check_grad(net.w, {gradient});
    }
  }
}

TEST_CASE("A batch with no rows has a zero sum and a zero gradient", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    Scale net;
    const sg::DataParallel dp(net, s);
    const Tensor total = sum(dp(count_to(0)));
    total.backward();
    test::check_equal(total, {0});
    test::check_grad(net.w, {0});
  }
}

TEST_CASE("Containers of tensors are split and gathered, and other arguments pass through", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Several net;
    const sg::DataParallel dp(net, s);
    const Tensor x = s.own_rows(count_to(3));
    int calls = 0;
    const auto [first, rest, number] =
        sg::gather(dp(std::vector{x, x}, std::pair{x, 10}, std::optional<Tensor>{}, calls));
    CHECK((calls == 1 && number == 7 && !first.is_split()));
    test::check_equal(first, {3, 6, 9});
    test::check_equal(rest[0], {10, 20, 30});
    test::check_equal(sg::gather(dp.split(std::map<std::string, Tensor>{{"x", x}})).at("x"), {1, 2, 3});
    CHECK_FALSE(dp.split(test::make<double>({}, {1})).is_split());
  }
}

TEST_CASE("Gradients reach the inputs, through gather too, and a term of the weights counts once", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Scale net;
    const sg::DataParallel dp(net, s, sg::parallel::Reproducible{.shards = 3});
    const Tensor x = s.own_rows(count_to(4)).clone();
    if (x.numel() > 0) x.requires_grad_();  // a rank with no rows need not ask
    (sum(sg::gather(square(dp(x)))) + 100 * net.w).backward();
    test::check_grad(net.w, {160});
    if (x.numel() > 0) test::check_grad(x, 2 * x);
  }
}

TEST_CASE("A batch can be split along another dimension, and be a leaf itself", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Scale net;
    const sg::DataParallel dp(net, s);
    const Tensor x = dp.split(s.own_rows(count_to(6).reshape({2, 3}), 1), 1).requires_grad_();
    sum(square(sum(net(x), 0))).backward();
    test::check_equal(sg::gather(*x.grad()), {10, 14, 18, 10, 14, 18});
    CHECK(x.grad()->is_split());
  }
}

TEST_CASE("Writes in place reach a split tensor, and never the batch it was made from", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Scale net;
    const sg::DataParallel dp(net, s);
    const Tensor batch = count_to(6).reshape({3, 2});
    const Tensor x = dp.split(s.own_rows(batch));
    x *= batch;
    x.narrow(0, 1, 2).select(1, 0).fill_(0);
    x += x[0];
    test::check_equal(sg::gather(x), {2, 8, 1, 20, 1, 40});
    test::check_equal(batch, {1, 2, 3, 4, 5, 6});
    test::check_equal(sg::zeros_like(batch).copy_(x), {2, 8, 1, 20, 1, 40});
    CHECK_ERROR(x[0][0].fill_(0), "fill_", "would not reach");
  }
}

TEST_CASE("no_sync accumulates without communicating, and nothing is lost if no pass follows", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    INFO(s);
    Scale net;
    const sg::DataParallel dp(net, s);
    const auto deferred_pass = [&] {
      const auto guard = dp.no_sync();
      const Tensor loss = sum(dp(s.own_rows(count_to(8))));
      dp.reset_traffic();
      loss.backward();
      CHECK(dp.traffic().reduced == 0);
    };
    deferred_pass();
    deferred_pass();
    sum(dp(s.own_rows(count_to(2)))).backward();
    test::check_grad(net.w, {75});
    deferred_pass();
    test::check_grad(net.w, {111});
    deferred_pass();
    net.zero_grad();
    CHECK_FALSE(net.w.grad());
  }
}

TEST_CASE("Every rank starts from the first rank's weights and random state", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    sg::manual_seed(5);
    const Tensor expected = sg::randn<double>({7, 3}, Device{});
    sg::manual_seed(5 + static_cast<std::uint64_t>(s.rank));
    Scale net;
    net.w.detach().fill_(3 + s.rank);
    const sg::DataParallel dp(net, s);
    CHECK((dp.rank() == s.rank && dp.size() == s.ranks));
    test::check_equal(net.w, {3});
    test::check_equal(sg::gather(randn_like(dp.split(s.own_rows(expected)))), expected);
  }
}

TEST_CASE("A job runs once, and its failure reaches every rank", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    Scale net;
    const sg::DataParallel dp(net, s);
    int runs = 0;
    dp.on_first_rank([&] { ++runs; });
    CHECK(runs == (s.rank == 0 ? 1 : 0));
    CHECK_ERROR(dp.on_first_rank([] { throw sg::Error("the disk is full"); }), s.rank == 0 ? "disk" : "rank 0");
  }
}

TEST_CASE("What would differ between ranks throws on all of them", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    Scale net;
    const sg::DataParallel dp(net, s);
    const Tensor x = s.own_rows(count_to(4));
    if (s.ranks == 1) {
      test::check_equal(dp(x), {1, 2, 3, 4});
      continue;
    }
    CHECK_ERROR(dp(x).to_vector(), "to_vector", "gather");
    CHECK_ERROR(dp.split(net(x)), "computed from a parameter", "split the batch first");
#ifndef SG_TEST_CUDA  // with NCCL a disagreement is found late and ends the job
    const Tensor y = dp.split(x);
    CHECK_ERROR(sum(s.rank == 0 ? Tensor(exp(y)) : Tensor(log(y))), "come apart", "operations");
    CHECK_ERROR(dp.split(sg::ones<double>({1, 2 + s.rank}, Device{})), "[-1, 2]", "[-1, 3]");
    sg::manual_seed(static_cast<std::uint64_t>(s.rank));
    CHECK_ERROR(sum(rand_like(y)), "random states");
    test::check_equal(sum(y), {10});
#endif
  }
}

#ifndef SG_TEST_CUDA
TEST_CASE("Traffic counts what moves, and Cpu devices share their weights") {
  Scale net;
  const sg::DataParallel dp(net, sg::parallel::Local{sg::devices<sg::Cpu>(2)});
  const Tensor first = dp(count_to(6));
  CHECK((dp.traffic().scattered == 3 * 8 && dp.traffic().replicated == 0));
  net.w.detach().fill_(2);
  test::check_equal(sum(dp(count_to(6))), {42});
  CHECK((dp.traffic().replicated == 0 && dp.traffic().reduced == 8 && dp.traffic().gathered == 0));
  test::check_equal(argmax(first), {5});
  CHECK((dp.traffic().gathered == 3 * 8 && dp.traffic().last_gather == "argmax"));

  const std::span<double> shared = sg::as_writable_span(net.w.detach());
  for (const double value : {3.0, 4.0}) {
    shared[0] = value;
    test::check_equal(sum(dp(count_to(6))), {21 * value});
  }
}

TEST_CASE("The model may be on any device, and a tensor on another is still refused") {
  const sg::OnDevice on{sg::Cpu{5}};
  Scale net;
  const sg::DataParallel dp(net, sg::parallel::Local{std::vector{sg::Cpu{2}, sg::Cpu{2}, sg::Cpu{1}}});
  const Tensor x = count_to(4).to(sg::Cpu{0}).requires_grad_();
  const Tensor out = dp(x);
  sum(out).backward();
  CHECK((out.device() == sg::Cpu{5} && net.w.grad()->device() == sg::Cpu{5} && x.grad()->device() == sg::Cpu{0}));
  test::check_grad(net.w, {10});
  CHECK_ERROR(out + x, "cpu:5", "cpu:0");
}
#endif

TEST_CASE("Two wrappers with different shards can meet in one loss") {
  Scale net;
  const sg::DataParallel two(net, test::local(2));
  const sg::DataParallel three(net, test::local(3));
  const Tensor loss = sum(two(count_to(4)) * three(count_to(4)));
  loss.backward();
  test::check_equal(loss, {30});
  test::check_grad(net.w, {60});
}

TEST_CASE("Bad strategies and policies are refused") {
  Scale net;
  CHECK_ERROR(sg::parallel::Local{std::vector<Device>{}}, "at least one device");
  CHECK_ERROR(sg::DataParallel(net, test::local(2), sg::parallel::Reproducible{.shards = 0}), "shards", "got 0");
  CHECK_ERROR(sg::DataParallel(net, test::local(2)).split(count_to(4), 1), "split", "dimension 1", "[4]");
}

}  // namespace data_parallel_test
