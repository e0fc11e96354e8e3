// Runs the scripts of examples/scenarios on one device, several devices and several ranks.
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "../../examples/scenarios/detached_layer.hpp"
#include "../../examples/scenarios/mean_teacher.hpp"
#include "../../examples/scenarios/per_sample.hpp"
#include "../../examples/scenarios/tensor_list.hpp"
#include "../../examples/scenarios/tensor_rate.hpp"
#include "parallel/strategies.hpp"

namespace scenarios_test {

using scenario::Findings;
using sg::Reduction;
using test::check_values;
using test::Device;
using test::Strategy;
using Values = std::vector<double>;

/// Three devices, or the ranks of the job: for scripts too long to run in every way.
Strategy several() {
  const Strategy first = test::strategies()[0];
  return first.ranks > 1 ? first : test::local(3);
}

/// One device too, unless the run without mpirun has that.
std::vector<Strategy> one_and_several() {
  if (several().ranks > 1) return {several()};
  return {test::local(1), several()};
}

void check_detached_layer(const Findings& found, double gradient_error, double relative) {
  check_values(found.at("loss"), {-69686.815430, -69756.601245, -69826.387061, -69896.172876, -69965.958691},
               {relative});
  check_values(found.at("conv2 weight"), {1, 1.001, 1.002, 1.003, 1.004}, {relative});
  check_values(found.at("conv2 gradient"), Values(5, -854.261719), {0, gradient_error});
  CHECK(found.at("conv1 has a gradient") == Values(5, 0));
  CHECK(found.at("conv1 values changed") == Values{0});
  CHECK(found.at("conv1 optimizer entries") == Values{0});
}

TEST_CASE("a detached layer does not train", "[ranks]") {
  for (const Strategy& strategy : one_and_several()) {
    INFO(strategy);
    // The images are all alike, so their number changes only the rounding.
    check_detached_layer(scenario::detached_layer<double, Device>(strategy, 2), 1e-6, 1e-9);
  }
}

TEST_CASE("a detached layer's long sums keep their digits in float") {
  check_detached_layer(scenario::detached_layer<float, Device>(test::local(1)), 0.02, 1e-6);
}

TEST_CASE("a rate that is a tensor trains as the number does", "[ranks]") {
  const auto run = [](const Strategy& strategy, bool as_number) {
    sg::manual_seed(0);
    return scenario::tensor_rate<Device>({.epochs = 2, .batch = 6, .width = 2, .init_scale = 4, .as_number = as_number},
                                         strategy, sg::parallel::Reproducible{.shards = 3});
  };
  const Findings found = run(several(), false);
  CHECK(found == run(test::local(1), true));
  CHECK(found.at("stepped") == Values(3, 1));
  check_values(found.at("rate"), {0.05, 0.05, 0}, {1, 0});
  CHECK(found.at("rate")[0] != found.at("rate")[1]);
  CHECK(found.at("weights changed at rate 0") == Values{0});
}

TEST_CASE("a mean teacher moves as it does in PyTorch on one device", "[ranks]") {
  const test::Fixture fixture("scenarios");
  const auto get = [&](const std::string& key) { return test::make<double>(fixture["teacher." + key]); };
  auto student = scenario::normalised_layers<double, Device>(2, 4);
  for (const auto& [name, parameter] : student.named_parameters()) parameter.detach().copy_(get(name));
  for (const Strategy& strategy : test::strategies()) {
    INFO(strategy);
    const Findings found = scenario::mean_teacher(student, get("inputs"), get("targets"), strategy);
    check_values(found.at("loss"), fixture["teacher.loss"].values, {1e-9});
    check_values(found.at("change in training mode"), fixture["teacher.training"].values, {0, 1e-12});
    check_values(found.at("change in eval mode"), fixture["teacher.eval"].values, {0, 1e-12});
  }
}

TEST_CASE("a deep mean teacher in mixed precision moves alike on any devices", "[ranks]") {
  const auto run = [](const Strategy& strategy) {
    sg::manual_seed(0);
    const auto inputs = sg::randn<float>({2, 12, 32}, Device{});
    const auto targets = sg::rand<float>({2, 12, 32}, Device{});
    return scenario::mean_teacher(scenario::normalised_layers<sg::Mixed<sg::f16>, Device>(16, 32), inputs, targets,
                                  strategy, sg::parallel::Reproducible{.shards = 3});
  };
  const Findings found = run(several());
  CHECK(found == run(test::local(1)));
  CHECK(found.at("change in training mode").back() > 0);
  CHECK(found.at("change in eval mode").back() > 0);
}

sg::StateDict per_sample_problem(const test::Fixture& fixture, const std::string& prefix) {
  sg::StateDict problem;
  for (const char* key : {"weight", "bias", "x", "y"}) problem.set(key, test::make<double>(fixture[prefix + key]));
  return problem;
}

TEST_CASE("one optimizer for each sample ends as in PyTorch", "[ranks]") {
  const test::Fixture fixture("scenarios");
  const sg::StateDict problem = per_sample_problem(fixture, "per_sample.");
  const auto expected = [&](const std::string& key) { return fixture["per_sample." + key].values; };
  REQUIRE(std::abs(expected("mean16")[0] - expected("mean4")[0]) > 1e-9);
  for (const Strategy& strategy : one_and_several()) {
    for (const auto& way : {std::pair{"mean", Reduction::mean}, {"sum", Reduction::sum}, {"none", Reduction::none}}) {
      for (const int batch : {16, 4}) {
        const std::string name = way.first + std::to_string(batch);
        INFO(strategy << ", " << name);
        const Findings found = scenario::per_sample<Device>(problem, way.second, batch, 6, strategy);
        check_values(found.at("first loss"), expected("first"), {0, 1e-12});
        check_values(found.at("final loss"), expected(name), {0, 1e-12});
      }
    }
  }
}

TEST_CASE("one optimizer for each of 128 samples ends at the known losses", "[ranks]") {
  const sg::StateDict problem = per_sample_problem(test::Fixture("scenarios"), "table.");
  for (const Strategy& strategy : one_and_several()) {
    const auto final_loss = [&](Reduction reduction, int batch) {
      const Findings found = scenario::per_sample<Device>(problem, reduction, batch, 25, strategy);
      check_values(found.at("first loss"), {0.92188948}, {0, 1e-8});
      return found.at("final loss");
    };
    for (const auto& run :
         {std::pair{256, 0.7711645816}, {128, 0.7711645816}, {64, 0.7711479825}, {16, 0.7711477519}}) {
      INFO(strategy << ", batch " << run.first);
      check_values(final_loss(Reduction::mean, run.first), {run.second}, {0, 1e-9});
      check_values(final_loss(Reduction::sum, run.first), {0.7711428617}, {0, 1e-9});
    }
  }
}

template <template <class, class> class Matrix>
void check_projections(const Strategy& strategy) {
  INFO(strategy);
  sg::StateDict state;
  state.set("matrices.0", test::make<double>({2, 4}, {1, 0, 1, 0.5, 0, 1, 1, 0.5}));
  state.set("matrices.1", test::make<double>({1, 4}, {1, 2, 3, 4}));
  scenario::RandomProjections<double, Device, Matrix> layer({2, 1}, 4);
  layer.load_state_dict(state);
  const sg::DataParallel dp(layer, strategy);
  const auto x1 = strategy.own_rows(test::make<double>({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8})).requires_grad_();
  const auto x2 = strategy.own_rows(test::make<double>({4, 1}, {1, 2, 3, 4}));
  const auto out = dp(test::Tensors<double>{x1, x2});
  sum(out).backward();
  test::check_equal(sg::gather(out), {0.5, 2, 4.5, 3, 3, 8, 21, 14, 7.5, 18, 49.5, 33, 14, 32, 90, 60});
  test::check_grad(x1, strategy.own_rows(test::make<double>({4, 2}, {3, 3.5, 6, 7, 9, 10.5, 12, 14})));
  CHECK(layer.state_dict().keys() == state.keys());
  if constexpr (Matrix<double, Device>::samegrad_is_parameter) {
    test::check_grad(layer.matrices[1], {25, 30, 55, 27.5});
  } else {
    CHECK(!layer.matrices[1].grad());
  }
}

TEST_CASE("a list of buffers or of parameters reaches every device", "[ranks]") {
  for (const Strategy& strategy : test::strategies()) {
    check_projections<sg::nn::Buffer>(strategy);
    check_projections<sg::nn::Parameter>(strategy);
  }
}

TEST_CASE("a list of matrices and the frozen part of a VGG stay fixed, and are saved", "[ranks]") {
  const auto run = [](const Strategy& strategy) {
    sg::manual_seed(0);
    return scenario::tensor_list<double, Device>(1, 4, 2, strategy);
  };
  const Findings found = run(several());
  check_values(found.at("loss"), run(test::local(1)).at("loss"), {1e-9});
  CHECK(found.at("loss")[1] < found.at("loss")[0]);
  CHECK(found.at("checkpoint keys unused") == Values{6});   // the classifier's
  CHECK(found.at("checkpoint keys missing") == Values{4});  // the matrices and the head
  CHECK(found.at("values changed: frozen layers") == Values{0});
  CHECK(found.at("values changed: matrices") == Values{0});
  CHECK(found.at("values changed: middle layers")[0] > 0);
  CHECK(found.at("matrices saved") == Values{2});
}

}  // namespace scenarios_test
