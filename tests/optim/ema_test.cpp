#include <cstdint>
#include <deque>

#include "optim/steps.hpp"

namespace ema_test {

using test::check_close;
using test::check_equal;
using test::Device;

template <class P>
struct Filled {
  explicit Filled(int value, int size = 19)
      : weight{sg::full<sg::Weight<P>>({size}, value, Device{})},
        statistic{sg::full<sg::Weight<P>>({2}, value, Device{})},
        count{sg::full<std::int64_t>({}, value, Device{})} {}

  sg::nn::Parameter<P, Device> weight;
  sg::nn::Buffer<P, Device> statistic;
  sg::nn::Buffer<std::int64_t, Device> count;
  SG_MODULE(weight, statistic, count)
};

struct Student {
  sg::nn::Conv2d<double, Device> conv{2, 3, 2};
  sg::nn::BatchNorm2d<double, Device> norm{3};
  SG_MODULE(conv, norm)

  test::Tensor<double> forward(const test::Tensor<double>& x) { return norm(conv(x)); }
};

TEMPLATE_TEST_CASE("an average covers parameters and float buffers, and copies integers", "", double, sg::bf16) {
  Filled<TestType> teacher(1);
  const Filled<TestType> student(2);
  sg::optim::Ema ema(teacher);
  const sg::StateDict first = ema.state_dict();
  for (int step = 0; step < 1000; ++step) ema.update(student);

  const sg::StateDict last = ema.state_dict();
  constexpr bool wide = std::is_same_v<TestType, double>;
  CHECK(last.dtype("weight") == (wide ? sg::Dtype::float64 : sg::Dtype::float32));
  const test::Tolerance tolerance{0, wide ? 1e-11 : 1e-5};
  check_close(last.get<double>("weight"), sg::full<double>({19}, 1.63230457523), tolerance);
  check_close(last.get<double>("statistic"), {1.63230457523, 1.63230457523}, tolerance);
  check_equal(last.get<std::int64_t>("count"), {2});
  check_equal(first.get<double>("statistic"), {1, 1});

  ema.copy_to(teacher);
  check_equal(teacher.state_dict().template get<TestType>("weight"), last.get<TestType>("weight"));
  check_equal(teacher.state_dict().template get<std::int64_t>("count"), {2});
  ema.load_state_dict(first);
  test::steps::check_same(ema.state_dict(), first);
}

TEST_CASE("an average refuses another model, and a bad decay") {
  Filled<double> net(1);
  Filled<double> wider(3, 20);
  sg::optim::Ema ema(net, {.decay = 0.5});
  CHECK_ERROR(ema.update(wider), "Ema", "weight", "[19]", "[20]");
  CHECK_ERROR(ema.copy_to(wider), "Ema", "weight", "[19]", "[20]");
  CHECK_ERROR(ema.update(Student{}), "Ema", "3 tensors");
  CHECK_ERROR(ema.load_state_dict(wider.state_dict()), "weight");
  CHECK_ERROR(ema.set_decay(1.5), "decay", "1.5");
  ema.update(Filled<double>(3));
  check_equal(ema.state_dict().get<double>("statistic"), {2, 2});
}

TEST_CASE("a mean teacher's snapshots are the averages of the student's states") {
  sg::manual_seed(3);
  Student student;
  Student teacher = student;
  sg::optim::Adam optimizer(student.parameters(), {.lr = 0.1, .betas = {0.5, 0.999}});
  sg::optim::Ema ema(student, {.decay = 0.75});
  std::deque<sg::StateDict> history{ema.state_dict()};
  const auto x = sg::randn<double>({4, 2, 3, 3}, Device{});
  const auto target = sg::randn<double>({4, 3, 2, 2}, Device{});
  for (std::int64_t step = 1; step <= 3; ++step) {
    optimizer.zero_grad();
    smooth_l1_loss(student(x), target).backward();
    optimizer.step();
    ema.update(student);
    const sg::StateDict before = history.back();
    history.push_back(ema.state_dict());
    for (const char* key : {"conv.weight", "norm.running_var"}) {
      check_close(history.back().get<double>(key),
                  0.75 * before.get<double>(key) + 0.25 * student.state_dict().get<double>(key));
    }
    CHECK(history.back().get<std::int64_t>("norm.num_batches_tracked").item() == step);
    teacher.load_state_dict(history.back());
    const sg::NoGrad no_grad;
    teacher(x);
    test::steps::check_same(ema.state_dict(), history.back());
  }
}

}  // namespace ema_test
