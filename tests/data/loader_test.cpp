#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <ranges>
#include <stdexcept>
#include <thread>
#include <vector>

#include "samegrad/data.hpp"
#include "support/tensors.hpp"

namespace loader_test {

using sg::data::DataLoader;
using sg::data::DataLoaderOptions;
using Values = std::vector<double>;
using Batches = std::vector<Values>;

/// A sample is its number, and whatever `make` gives for that number.
struct Generated {
  std::int64_t count;
  std::function<sg::Tensor<double>(std::int64_t)> make = [](std::int64_t) { return sg::rand<double>({2}); };

  std::int64_t size() const { return count; }
  std::pair<int, sg::Tensor<double>> get(std::int64_t i) const { return {static_cast<int>(i), make(i)}; }
};

using Loader = DataLoader<Generated>;
static_assert(std::ranges::input_range<Loader>);
static_assert(std::same_as<Loader::Batch, std::pair<sg::Tensor<std::int64_t>, sg::Tensor<double>>>);
static_assert(!sg::data::Dataset<std::vector<int>>);

template <int field>
Batches epoch_of(Loader& loader) {
  Batches batches;
  for (const auto& batch : loader) batches.push_back(test::to_array(std::get<field>(batch)).values);
  return batches;
}

template <int field>
Batches first_epoch(std::int64_t count, const DataLoaderOptions& options, sg::data::Rank rank = {}) {
  Loader loader({count}, options, rank);
  return epoch_of<field>(loader);
}

Values joined(const Batches& batches) {
  Values all;
  for (const Values& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

TEST_CASE("a loader stacks the rows of tensors in order") {
  const auto x = sg::arange<double>(10).reshape({2, 5});
  DataLoader loader(sg::data::TensorDataset{x.t() + 1, sg::arange<std::uint8_t>(5)}, {.batch_size = 3});
  CHECK(loader.size() == 2);
  auto batch = loader.begin();
  test::check_equal(std::get<0>(*batch), test::Array{{3, 2}, {1, 6, 2, 7, 3, 8}});
  std::get<1>(*batch).zero_();
  const auto [last_x, last_y] = *++batch;
  test::check_equal(last_x, test::Array{{2, 2}, {4, 9, 5, 10}});
  test::check_equal(last_y, {3, 4});
  CHECK((++batch == loader.end()));
  test::check_equal(std::get<1>(loader.dataset().tensors()), {0, 1, 2, 3, 4});

  CHECK(first_epoch<0>(5, {.batch_size = 2, .drop_last = true}) == Batches{{0, 1}, {2, 3}});
  CHECK(first_epoch<0>(2, {.batch_size = INT64_MAX}) == Batches{{0, 1}});
  CHECK(first_epoch<0>(0, {.shuffle = true, .num_workers = 2}).empty());
}

TEST_CASE("shuffling gives each sample once, in an order set by seed and epoch") {
  for (const std::int64_t count : {1, 2, 17, 256, 257}) {
    Values order = joined(first_epoch<0>(count, {.batch_size = 64, .shuffle = true}));
    std::sort(order.begin(), order.end());
    CHECK(order == sg::arange<double>(count).to_vector());
  }
  const DataLoaderOptions options{.batch_size = 8, .shuffle = true, .seed = 1};
  Loader loader({20}, options);
  const Batches first = epoch_of<0>(loader);
  const Batches second = epoch_of<0>(loader);
  CHECK(loader.epoch() == 2);
  CHECK(first != second);
  CHECK(first == first_epoch<0>(20, options));
  CHECK(first != first_epoch<0>(20, {.batch_size = 8, .shuffle = true, .seed = 2}));
  loader.set_epoch(1);
  CHECK(epoch_of<0>(loader) == second);

  const auto after_seed = [](std::uint64_t seed) {
    sg::manual_seed(seed);
    return first_epoch<0>(20, {.shuffle = true});
  };
  CHECK(after_seed(1) == after_seed(1));
  CHECK(after_seed(1) != after_seed(2));
}

TEST_CASE("every order is as likely as any other") {
  std::map<std::pair<std::int64_t, std::int64_t>, double> counts;
  for (std::uint64_t call = 0; call < 600; ++call) {
    ++counts[{sg::detail::shuffled({7, call}, 3, 0), sg::detail::shuffled({7, call}, 3, 1)}];
  }
  REQUIRE(counts.size() == 6);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += (count - 100) * (count - 100) / 100;
  CHECK(chi_square < 20.5);  // exceeded by chance one time in 1,000, with 5 degrees of freedom
}

TEST_CASE("a dataset too long to list is shuffled at once") {
  struct Huge {
    static std::int64_t size() { return std::int64_t{1} << 60; }
    static std::int64_t get(std::int64_t i) { return i; }
  };
  DataLoader loader(Huge{}, {.batch_size = 4, .shuffle = true, .seed = 0});
  for (const std::int64_t index : loader.begin()->to_vector()) CHECK(index >> 40 > 0);
}

TEST_CASE("a sample's random numbers depend only on the seed, the epoch and its number") {
  Loader loader({9}, {.batch_size = 9, .seed = 3});
  const Values expected = joined(epoch_of<1>(loader));
  CHECK(expected[0] != expected[2]);
  CHECK(joined(epoch_of<1>(loader)) != expected);
  for (const std::int64_t workers : {0, 1, 4}) {
    CHECK(joined(first_epoch<1>(9, {.batch_size = 2, .num_workers = workers, .seed = 3})) == expected);
  }
  Loader shuffled({9}, {.shuffle = true, .seed = 3});
  for (const auto& [index, value] : shuffled)
    CHECK(value[0][0].item() == expected[2 * static_cast<std::size_t>(index.item())]);

  sg::manual_seed(5);
  const double undisturbed = sg::rand<double>({}).item();
  for (const std::int64_t workers : {0, 2}) {
    sg::manual_seed(5);
    first_epoch<1>(9, {.num_workers = workers});
    CHECK(sg::rand<double>({}).item() == undisturbed);
  }
}

TEST_CASE("the ranks' rows in order are the batch of one process") {
  const DataLoaderOptions options{.batch_size = 5, .shuffle = true, .num_workers = 1, .seed = 4};
  const Batches whole = first_epoch<1>(11, options);
  for (const std::int64_t ranks : {2, 3, 7}) {
    Batches together(whole.size());
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      const Batches part = first_epoch<1>(11, options, {rank, ranks});
      REQUIRE(part.size() == whole.size());
      for (std::size_t b = 0; b < part.size(); ++b) together[b] = joined({together[b], part[b]});
    }
    CHECK(together == whole);
  }
}

TEST_CASE("no sample is repeated to fill a rank") {
  struct Group {
    int number;
    int rank() const { return number; }
    static int size() { return 4; }
  };
  const sg::data::TensorDataset metric{sg::tensor<double>({10, 20, 30, 40, 50}).reshape({5, 1})};
  std::vector<sg::Shape> shapes;
  double total = 0;
  for (int rank = 0; rank < 4; ++rank) {
    for (const auto& [x] : DataLoader(metric, {.batch_size = 4}, Group{rank})) {
      shapes.push_back(x.shape());
      total += sum(x).item();
    }
  }
  CHECK(shapes == std::vector<sg::Shape>{{1, 1}, {1, 1}, {1, 1}, {0, 1}, {1, 1}, {0, 1}, {1, 1}, {0, 1}});
  CHECK(total / 5 == 30);
}

TEST_CASE("a loader resumes after the batch last handed out, whatever was prefetched") {
  Loader original({7}, {.batch_size = 3, .shuffle = true, .num_workers = 2, .seed = 5});
  Batches batches;
  std::vector<sg::StateDict> states;
  while (original.epoch() < 2) {
    for (const auto& [index, value] : original) {
      batches.push_back(value.to_vector());
      states.push_back(original.state_dict());
    }
  }
  REQUIRE(batches.size() == 6);
  for (std::size_t done = 1; done <= 6; ++done) {
    Loader resumed({7}, {.batch_size = 2, .shuffle = true, .seed = 99});
    resumed.load_state_dict(states[done - 1]);
    CHECK(resumed.epoch() == (done <= 3 ? 0 : 1));  // saved at its last batch, an epoch has yet to end
    Values rest;
    for (std::int64_t epoch = resumed.epoch(); epoch < 2; ++epoch) {
      resumed.set_epoch(epoch);
      rest = joined({rest, joined(epoch_of<1>(resumed))});
    }
    CHECK(rest == joined({batches.begin() + static_cast<std::ptrdiff_t>(done), batches.end()}));
  }
}

TEST_CASE("a loader refuses the state of another, and keeps its own") {
  Loader loader({7}, {.seed = 1});
  CHECK_ERROR(loader.load_state_dict(Loader({8}).state_dict()), "8 samples", "has 7");
  CHECK_ERROR(loader.load_state_dict(Loader({7}, {.shuffle = true}).state_dict()), "shuffle");
  CHECK_ERROR(loader.load_state_dict({}), "lacks \"seed\"");
  sg::StateDict state = Loader({7}).state_dict();
  state.set("position", sg::full<std::int64_t>({}, 8));
  CHECK_ERROR(loader.load_state_dict(state), "no position 8");
  state.set("position", sg::ones<double>({}));
  CHECK_ERROR(loader.load_state_dict(state), "must be int64 []");
  CHECK(epoch_of<1>(loader) == first_epoch<1>(7, {.seed = 1}));
}

TEST_CASE("a loop that is left early ends its epoch, and stops its workers") {
  const auto calls = std::make_shared<std::atomic<int>>(0);
  const auto count_call = [calls](std::int64_t) { return sg::full<double>({}, ++*calls); };
  Loader loader({100, count_call}, {.num_workers = 2, .prefetch_factor = 3});
  {
    const auto batch = loader.begin();
    CHECK(batch != loader.end());
    while (*calls < 7) std::this_thread::yield();  // the workers get ahead by themselves
  }
  CHECK(*calls == 7);
  CHECK(epoch_of<0>(loader).size() == 100);
  CHECK(loader.epoch() == 2);

  auto outer = loader.begin();
  CHECK(outer != loader.end());
  Loader copy = loader;
  CHECK(epoch_of<0>(copy).size() == 100);
  CHECK((++outer)->first.item() == 1);
  CHECK(loader.begin() != loader.end());
  CHECK_ERROR(++outer, "restarted", "copy of the loader");
}

TEST_CASE("a look at a batch does not use up an epoch") {
  Loader loader({6}, {.batch_size = 2, .shuffle = true, .seed = 1});
  CHECK((*loader.begin()).second.shape() == sg::Shape{2, 2});
  int batches = 0;
  while (loader.epoch() < 3) batches += static_cast<int>(epoch_of<0>(loader).size());
  CHECK(batches == 9);
}

TEST_CASE("a loader that was saved after a break goes on as the one that never stopped") {
  const DataLoaderOptions options{.batch_size = 2, .shuffle = true, .seed = 1};
  Loader loader({10}, options);
  int batches = 0;
  for ([[maybe_unused]] const auto& batch : loader) {
    if (++batches == 2) break;
  }
  Loader resumed({10}, options);
  resumed.load_state_dict(loader.state_dict());
  CHECK(resumed.epoch() == loader.epoch());
  CHECK(epoch_of<0>(resumed) == epoch_of<0>(loader));
}

TEST_CASE("a dataset's exception reaches the loop at its batch") {
  const auto fail_at_5 = [](std::int64_t i) {
    return i == 5 ? throw std::domain_error("five") : sg::zeros<double>({});
  };
  for (const std::int64_t workers : {0, 3}) {
    Loader loader({20, fail_at_5}, {.batch_size = 2, .num_workers = workers});
    auto batch = loader.begin();
    ++batch;
    CHECK_THROWS_AS(++batch, std::domain_error);
    CHECK(loader.state_dict().get<std::int64_t>("position").item() == 4);
    test::check_equal((++batch)->first, {6, 7});
  }
  Loader ragged({4, [](std::int64_t i) { return sg::zeros<double>({i / 3 + 1}); }},
                {.batch_size = 2, .num_workers = 1});
  CHECK_ERROR(epoch_of<0>(ragged), "field 1", "[1] in sample 2", "[2] in sample 3");
}

TEST_CASE("workers use the loop's device, and record no gradient") {
  const sg::OnDevice on{sg::Cpu{2}};
  const auto weight = sg::ones<double>({}).requires_grad_();
  const auto make = [weight](std::int64_t) -> sg::Tensor<double> { return weight + sg::ones<double>({}); };
  for (const auto& [index, value] : Loader({1, make}, {.num_workers = 1})) {
    CHECK(value.device() == sg::Cpu{2});
    CHECK(!value.requires_grad());
  }
}

TEST_CASE("transform maps the first field of each sample") {
  const sg::data::TensorDataset source{sg::arange<double>(2), sg::arange<std::int64_t>(2)};
  DataLoader loader(transform(source, [](const auto& x) { return x * 2 + 1; }), {.batch_size = 2});
  const auto [x, y] = *loader.begin();
  test::check_equal(x, {1, 3});
  test::check_equal(y, {0, 1});
}

TEST_CASE("loaders and tensor datasets refuse bad arguments") {
  CHECK_ERROR(Loader({1}, {.batch_size = 0}), "batch_size", "got 0");
  CHECK_ERROR(Loader({1}, {.num_workers = -1}), "num_workers", "got -1");
  CHECK_ERROR(Loader({1}, {.prefetch_factor = 0}), "prefetch_factor");
  CHECK_ERROR(Loader({1}, {}, {2, 2}), "rank 2 of 2");
  CHECK_ERROR(Loader({-1}), "negative");
  CHECK_ERROR(Loader({1}).set_epoch(-1), "got -1");
  using sg::data::TensorDataset;
  CHECK_ERROR(TensorDataset(sg::ones<double>({3, 2}), sg::ones<double>({2})), "[3, 2] and [2]");
  CHECK_ERROR(TensorDataset(sg::ones<double>({})), "rows");
  CHECK_ERROR(TensorDataset(sg::ones<double>({3}).requires_grad_()), "detach");
  CHECK_ERROR(TensorDataset(sg::ones<double>({3})).get(-1), "sample -1", "there are 3");
}

}  // namespace loader_test
