// Calls from a user's device functions to host code, each of which would give a kernel that does nothing. nvcc finds
// them in several passes and stops after the first that fails, so host_calls.cmake compiles one at a time.
#include <algorithm>
#include <cstdint>

#include "samegrad/cuda.cuh"

namespace test::host_calls {

inline float helper(float x) { return x + 1; }
template <class T>
T any_helper(T x) {
  return x + 1;
}

struct Function {
#if defined(CASE_unmarked)
  static float value(float x) { return x * x * x; }
#elif defined(CASE_std_max)
  SG_HOST_DEVICE static float value(float x) { return std::max(x, 0.0F); }
#elif defined(CASE_function_template)
  SG_HOST_DEVICE static float value(float x) { return x > 0 ? any_helper(x) : 0; }
#else
  SG_HOST_DEVICE static float value(float x) { return x; }
#endif
  SG_HOST_DEVICE static float derivative(float /*x*/) { return 1; }
};

template <class T>
SG_HOST_DEVICE T inner(T x) {
#ifdef CASE_inside_a_rule
  x = helper(x);
#endif
  return x;
}

template <class T>
struct Rule {
  struct Options {
    double lr = 0.1;
  };
  T lr;

  SG_HOST_DEVICE Rule(const Options& o, std::int64_t /*step*/) : lr(T(o.lr)) {}
  SG_HOST_DEVICE void operator()(T& param, T grad, T* /*state*/) const { param -= lr * inner(grad); }
};

using Tensor = samegrad::Tensor<float, samegrad::Cuda>;

Tensor apply(const Tensor& x) { return samegrad::elementwise<Function>(x); }
void step(const Tensor& x) { samegrad::optim::make_optimizer<Rule>(x).step(); }

}  // namespace test::host_calls
