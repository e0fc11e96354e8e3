#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

#include "samegrad/io/trace.hpp"
#include "support/tensors.hpp"

namespace observers_test {

using test::leaf;
using Tensor = test::Tensor<double>;

TEST_CASE("DetectAnomaly names the function that made a NaN, even inside an expression") {
  const Tensor x = leaf<double>({3}, {-1, 0, 4});
  {
    const sg::DetectAnomaly detect;
    CHECK_ERROR(Tensor(exp(log(x) + 1)), "log: the forward pass", "NaN in 1 of", "[3]");
    CHECK_ERROR(sum(sqrt(x)), "sqrt: the forward pass");

    const Tensor loss = sum(sqrt(x * x) + 1);
    CHECK(loss.item() == 8);
    CHECK_ERROR(loss.backward(), "mul: the backward pass", "NaN in 1 of", "[3]");
  }
  test::check_equal(sum(sqrt(x)), {test::nan});
}

TEST_CASE("a profiler totals each operation, forward and backward") {
  const Tensor x = sg::ones<double>({1 << 13}, test::Device{}).requires_grad_();
  sg::Profiler profiler{test::Device{}};
  for (int i = 0; i < 3; ++i) tanh(x).backward(x.detach());
  std::thread([] { static_cast<void>(sum(sg::ones<double>({2}))); }).join();
  profiler.stop();
  static_cast<void>(sum(x));

  const auto totals = profiler.totals();
  REQUIRE(totals.size() == 2);
  CHECK(totals[0].backward != totals[1].backward);
  CHECK(totals[0].seconds >= totals[1].seconds);
  for (const sg::ProfileTotal& total : totals) {
    CHECK(total.name == "tanh");
    CHECK(total.calls == 3);
    CHECK(total.seconds > 0);
    CHECK(total.bytes == 3 * sizeof(double) << 13);
    CHECK(total.peak_allocated >= 2 * sizeof(double) << 13);
  }
  std::ostringstream table;
  table << profiler;
  CHECK(table.str().find("tanh backward\n") != std::string::npos);
}

TEST_CASE("a profiler and an anomaly detector watch together") {
  const Tensor x = leaf<double>({}, {-1});
  sg::Profiler profiler;
  const sg::DetectAnomaly detect;
  CHECK_ERROR(sqrt(x), "sqrt");
  CHECK(exp(x).item() > 0);
  profiler.stop();
  CHECK_ERROR(log(x), "log");
  REQUIRE(profiler.events().size() == 2);
  CHECK(profiler.events()[1].depth == 0);
}

TEST_CASE("a trace is JSON whatever an operation is called") {
  const char* const name = "a \"name\"\\\n";
  const Tensor x = leaf<double>({}, {1});
  const sg::Profiler profiler;
  sg::custom_op(name, x, {x}, {}, [](const Tensor& grad, const test::Tensors<double>& /*saved*/) {
    return test::Tensors<double>{grad * 2};
  }).backward();

  const auto path = std::filesystem::temp_directory_path() / sg::detail::text("samegrad-trace-", getpid(), ".json");
  sg::io::save_trace(path, profiler);
  const auto events = nlohmann::json::parse(std::ifstream(path));
  std::filesystem::remove(path);
  CHECK(events.at(0).at("name") == name);
  CHECK(events.at(0).at("cat") == "backward");
  CHECK(events.at(1).at("args").contains("allocated"));
  CHECK(events.at(2).at("name") == "mul");
  CHECK(events.at(2).at("ts") >= events.at(0).at("ts"));
}

}  // namespace observers_test
