// What every back end's `multi_tensor` takes: one elementwise pass over many dense tensors, as optimizers make.
//
//   multi_tensor(exec, functor, tasks)            tasks: std::span<const TensorTask<F::Operands::size>>
//
// A task is `count` consecutive elements of each operand, and a `slot` of device memory for that tensor's scalars. No
// two tasks overlap, and pointers are aligned to their elements only. The functor is trivially copyable and names
//
//   Operands   the operands' dtypes, as `Types`
//   Compute    the type that they are converted to and from
//   written    a mask of the operands that are stored back
//   optional   a mask of the operands whose data may be null: those then read as 0 and are not stored
//   totals     how many reductions the pass makes of each tensor
//   simd       whether V below may be a vector of `Compute`
//
// For each task, empty ones included, these `SG_HOST_DEVICE` calls happen in order:
//
//   functor.begin(slot)                if it has one; once, by one thread
//   auto body = functor.body(slot)     by each thread that has elements; it only reads
//   body(V* values, V* totals)         for each element, unless `body.skips()`
//   functor.end(slot, totals)          if there are totals; once, by one thread, with `const double*` to them
//
// The body folds its element into `totals`, which start at 0. Partial totals are merged by
// `functor.combine(double, double)`, in an order that depends on `count` alone.
// Nothing waits for the device.
#pragma once

#include <span>
#include <type_traits>

#include "samegrad/core/backend.hpp"
#include "samegrad/core/math.hpp"

namespace samegrad::detail {

inline constexpr int max_task_operands = 12;
inline constexpr int max_task_totals = 2;

template <int operands>
struct TensorTask {
  Index count;
  void* slot;
  void* data[operands];
};

template <class F>
using TaskFor = TensorTask<F::Operands::size>;

/// Without the identity, nvcc tries to deduce the span's arguments, and refuses a vector.
template <class F>
using TasksFor = std::type_identity_t<std::span<const TaskFor<F>>>;

template <class F>
concept HasBegin = requires(const F& functor, void* slot) {
  functor.begin(slot);
};

/// Such code may not be inlined, and so only takes vectors that the compiler's flags know how to pass.
template <class F>
concept PassesVectorsToUser = F::calls_user;

}  // namespace samegrad::detail
