// Must not compile: a user's function that lacks SG_HOST_DEVICE would give a kernel that does nothing.
#include "samegrad/cuda.cuh"

struct Cube {
  static float value(float x) { return x * x * x; }
  SG_HOST_DEVICE static float derivative(float x) { return 3 * x * x; }
};

using Tensor = samegrad::Tensor<float, samegrad::Cuda>;

Tensor cube(const Tensor& x) { return samegrad::elementwise<Cube>(x); }
