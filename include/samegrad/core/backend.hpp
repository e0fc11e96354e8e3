// What a back end is given and must provide. Each kernel is one overload of a free function in `detail` whose first
// argument is `Exec<D>`; operations call it unqualified, so a back end included later is still found.
#pragma once

#include <cstdint>

#include "samegrad/core/device.hpp"
#include "samegrad/core/dtype.hpp"
#include "samegrad/core/shape.hpp"

namespace samegrad::detail {

/// Selects a back end's kernels, and says on which of its devices they run.
template <class D>
struct Exec {
  int device;
};

/// Stands for ordinary host memory where a device index is expected.
inline constexpr int host_memory = -1;

/// Memory and scheduling for one kind of device. `backend/cpu/runtime.hpp` documents the members.
template <class D>
struct Runtime {
  static_assert(never<D>, "samegrad: to use Cuda, include <samegrad/cuda.cuh> and compile this file with nvcc");
};

/// For a `Runtime::fault_flag`.
SG_HOST_DEVICE inline bool is_raised(const volatile int* fault) { return fault != nullptr && *fault != 0; }

/// An operand of a kernel that knows its shape and dtype from elsewhere. Strides count elements and are not negative.
struct Strided {
  void* data = nullptr;
  Shape strides;
};

template <class... T>
struct Types {
  static constexpr int size = sizeof...(T);
};

}  // namespace samegrad::detail
