// Calls from a user's device functions to host code, each of which would give a kernel that does nothing. nvcc finds
// some as it parses, and the others only once there are none of those, so host_calls.cmake compiles this twice.
#include <algorithm>
#include <cstdint>

#include "samegrad/cuda.cuh"

namespace test::host_calls {

inline float helper(float x) { return x + 1; }
template <class T>
T any_helper(T x) {
  return x + 1;
}

#ifdef WHILE_PARSING
struct Unmarked {
  static float value(float x) { return x * x * x; }
  SG_HOST_DEVICE static float derivative(float x) { return std::max(x, 0.0F); }  // refused while parsing
};
using Function = Unmarked;

template <class T>
SG_HOST_DEVICE T inner(T x) {
  return std::min(x, T(1));  // refused while parsing
}
#else
template <class T>
SG_HOST_DEVICE T inner(T x) {
  return any_helper(x);  // refused afterwards
}

struct Function {
  SG_HOST_DEVICE static float value(float x) { return x > 0 ? any_helper(x) : 0; }  // refused afterwards
  SG_HOST_DEVICE static float derivative(float x) { return helper(x); }             // refused afterwards
};
#endif

template <class T>
struct Rule {
  struct Options {
    double lr = 0.1;
  };
  T lr;

  SG_HOST_DEVICE Rule(const Options& o, std::int64_t /*step*/) : lr(helper(T(o.lr))) {}  // refused afterwards
  SG_HOST_DEVICE void operator()(T& param, T grad, T* /*state*/) const { param -= lr * inner(grad); }
};

using Tensor = samegrad::Tensor<float, samegrad::Cuda>;

Tensor apply(const Tensor& x) { return samegrad::elementwise<Function>(x); }
void step(const Tensor& x) { samegrad::optim::make_optimizer<Rule>(x).step(); }

}  // namespace test::host_calls
