#include <cmath>
#include <string>

#include "optim/steps.hpp"
#include "support/threads.hpp"

namespace clip_test {

using namespace test::steps;  // NOLINT(google-build-using-namespace)
namespace optim = sg::optim;
using test::check_close;
using test::check_grad;

TEST_CASE("clipping follows PyTorch, in place and within a step") {
  const auto check = [](const std::string& name, const optim::Clip& clip) {
    for (const bool fused : {false, true}) {
      test::Tensors<double> params = initial();
      optim::Sgd optimizer(params, {.lr = 0.05, .momentum = 0.5, .weight_decay = 0.1});
      check_path(name, params, [&] {
        if (fused) return optimizer.step(clip);
        if (std::isfinite(clip.max_norm)) sg::nn::utils::clip_grad_norm_(params, clip.max_norm, clip.norm_type);
        if (std::isfinite(clip.max_value)) sg::nn::utils::clip_grad_value_(params, clip.max_value);
        optimizer.step();
      });
    }
  };
  check("clip_2", {.max_norm = 6});
  check("clip_1", {.max_norm = 30, .norm_type = 1});
  check("clip_3", {.max_norm = 4, .norm_type = 3});
  check("clip_inf", {.max_norm = 2, .norm_type = test::inf});
  check("clip_value", {.max_value = 0.75});
}

TEST_CASE("gradients whose squares overflow are still clipped") {
  for (const double size : {1e20, 6e37}) {
    const auto p = with_grad<float>({0, 0}, {3 * size, 4 * size});
    check_close(optim::clip_grad_norm_(p, 1), {5 * size});
    check_grad(p, {0.6, 0.8});
  }
  const auto p = with_grad({0, 0}, {3e200, 4e200});
  check_close(optim::clip_grad_norm_(p, test::inf, 3), {std::cbrt(91.0) * 1e200}, {1e-9});
  optim::Sgd optimizer(p, {.lr = 1});
  CHECK(!optimizer.grad_norm());
  optimizer.step({.max_norm = 1});
  check_close(p, {-0.6, -0.8});
  check_close(*optimizer.grad_norm(), {5e200});
  check_grad(p, {3e200, 4e200}, {});
}

TEST_CASE("the norm of no gradients is zero, and NaN is not hidden") {
  check_close(optim::clip_grad_norm_(initial(), 1), {0});
  for (const double norm_type : {2.0, test::inf}) {
    const auto p = with_grad({0, 0, 0}, {1, test::nan, 2});
    CHECK_ERROR(optim::clip_grad_norm_(p, 1, norm_type, true), "clip_grad_norm_", "nan");
    optim::clip_grad_value_(p, 1.5);
    check_grad(p, {1, test::nan, 1.5});
    check_close(optim::clip_grad_norm_(p, 1, norm_type), {test::nan});
  }
}

TEST_CASE("invalid limits are refused") {
  const auto p = with_grad({0}, {1});
  CHECK_ERROR(optim::clip_grad_norm_(p, -1), "max_norm", "-1");
  CHECK_ERROR(optim::clip_grad_norm_(p, 1, 0), "norm_type", "above 0");
  CHECK_ERROR(optim::clip_grad_norm_({p, p}, 1), "listed twice");
  CHECK_ERROR(optim::clip_grad_value_(p, test::nan), "nan");
  CHECK_ERROR(optim::Sgd(p).step({.max_value = -2}), "max_value", "-2");
}

TEST_CASE("the norm has the same bits on any number of threads, and spans devices") {
  sg::manual_seed(2);
  test::Tensors<double> params;
  double squares = 0;
  for (const int size : {40001, 3, 8192, 20000}) {
    const test::Device device{std::is_same_v<test::Device, sg::Cpu> ? size % 2 : 0};
    params.push_back(sg::zeros<double>({size}, device));
    params.back().requires_grad_();
    params.back().set_grad(sg::randn<double>({size}, device));
    for (const double value : params.back().grad()->to_vector()) squares += value * value;
  }
  const auto norm = [&](int threads) {
    const test::Threads limit(threads);
    return optim::clip_grad_norm_(params, test::inf).item();
  };
  test::check_values({norm(1)}, {std::sqrt(squares)}, {1e-12});
  CHECK(norm(2) == norm(1));
  CHECK(norm(3) == norm(1));
  optim::clip_grad_norm_(params, 2);
  test::check_values({norm(1)}, {2}, {1e-7});
}

}  // namespace clip_test
