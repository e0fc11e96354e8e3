// Chooses, when the program runs, the vector instructions of the matrix and convolution kernels. Each kernel is written
// once over a vector width and compiled for every set, so a build needs no -march flag to be fast.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/core/error.hpp"

// Only code inlined into a `run` below gets that function's instructions, so this holds at -O0 too. For the same reason
// such code passes vectors by reference: by value, their calling convention would be that of the build's flags.
#define SG_DETAIL_KERNEL __attribute__((always_inline)) inline

// Under -march=native clang would otherwise split 512-bit vectors in two.
#ifdef __clang__
#define SG_DETAIL_WHOLE_VECTORS __attribute__((min_vector_width(512)))
#else
#define SG_DETAIL_WHOLE_VECTORS
#endif

namespace samegrad {

/// In rising order. `portable` is whatever the compiler's flags give for 128-bit vectors, such as SSE2 or NEON.
enum class InstructionSet : std::uint8_t { portable, avx2, avx512 };

inline std::string to_string(InstructionSet set) {
  if (set == InstructionSet::avx512) return "avx512";
  return set == InstructionSet::avx2 ? "avx2" : "portable";
}

namespace detail::cpu {

inline InstructionSet best_instruction_set() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return InstructionSet::portable;
  const bool wide = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  return wide ? InstructionSet::avx512 : InstructionSet::avx2;
#else
  return InstructionSet::portable;
#endif
}

SG_DETAIL_SHARED inline std::atomic<InstructionSet>& chosen_instruction_set() {
  static std::atomic<InstructionSet> set{best_instruction_set()};
  return set;
}

// A kernel is a type with `template <int Bytes> static run(...)`, where `Bytes` is the size of a vector.

struct PortableTarget {
  static constexpr int bytes = 16;
#ifdef __aarch64__
  static constexpr int registers = 32;
#else
  static constexpr int registers = 16;
#endif
  template <class Kernel, class... Args>
  SG_DETAIL_OUTLINE static void run(Args... args) {
    Kernel::template run<bytes>(args...);
  }
};

#ifdef __x86_64__
struct Avx2Target {
  static constexpr int bytes = 32;
  static constexpr int registers = 16;
  template <class Kernel, class... Args>
  __attribute__((target("avx2,fma"))) SG_DETAIL_OUTLINE static void run(Args... args) {
    Kernel::template run<bytes>(args...);
  }
};

struct Avx512Target {
  static constexpr int bytes = 64;
  static constexpr int registers = 32;
  template <class Kernel, class... Args>
  __attribute__((target("avx512f,avx512vl,avx512bw,fma"))) SG_DETAIL_WHOLE_VECTORS SG_DETAIL_OUTLINE static void run(
      Args... args) {
    Kernel::template run<bytes>(args...);
  }
};
#endif

/// Calls `visit` with the target that stands for `set`.
template <class Visit>
auto visit_target([[maybe_unused]] InstructionSet set, Visit visit) {
#ifdef __x86_64__
  if (set == InstructionSet::avx512) return visit(Avx512Target{});
  if (set == InstructionSet::avx2) return visit(Avx2Target{});
#endif
  return visit(PortableTarget{});
}

template <class Kernel, class... Args>
void run_kernel(InstructionSet set, Args... args) {
  visit_target(set, [&]<class Target>(Target) { Target::template run<Kernel, Args...>(args...); });
}

}  // namespace detail::cpu

/// The instructions that matrix products and convolutions use: the best that this processor has, unless set.
inline InstructionSet get_instruction_set() {
  return detail::cpu::chosen_instruction_set().load(std::memory_order_relaxed);
}

/// Sets them for the whole process. Results may differ by rounding between sets. Throws if the processor lacks `set`.
inline void set_instruction_set(InstructionSet set) {
  const InstructionSet best = detail::cpu::best_instruction_set();
  if (set > best) detail::fail("set_instruction_set", "this processor goes up to ", best, ", got ", set);
  detail::cpu::chosen_instruction_set().store(set, std::memory_order_relaxed);
}

/// The instruction set and threads in use, such as "avx512, 2 threads".
inline std::string cpu_info() {
  const int threads = get_num_threads();
  return detail::text(get_instruction_set(), ", ", threads, threads == 1 ? " thread" : " threads");
}

}  // namespace samegrad
