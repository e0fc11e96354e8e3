// Chooses, when the program runs, the vector instructions of the kernels. Each is written once over a vector width and
// compiled for several sets, so a build needs no -march flag to be fast. All give the same bits.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <type_traits>

#include "samegrad/backend/cpu/simd.hpp"
#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/core/error.hpp"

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
#ifdef SG_DETAIL_X86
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

/// Has the instructions of the compiler's flags.
template <int Bytes>
struct FlagsTarget {
  static constexpr int bytes = Bytes;
#ifdef SG_DETAIL_X86
  static constexpr int registers = 16;
#else
  static constexpr int registers = 32;
#endif
  template <class Kernel, class... Args>
  SG_DETAIL_WHOLE_VECTORS SG_DETAIL_UNFUSED_KERNEL static void run(Args... args) {
    Kernel::template run<bytes>(args...);
  }
};

#ifdef SG_DETAIL_X86
using PortableTarget = FlagsTarget<16>;
#else
using PortableTarget = FlagsTarget<SG_DETAIL_NATIVE_BYTES>;
#endif

#ifdef SG_DETAIL_X86
struct Avx2Target {
  static constexpr int bytes = 32;
  static constexpr int registers = 16;
  template <class Kernel, class... Args>
  __attribute__((target("avx2,fma"))) SG_DETAIL_UNFUSED_KERNEL static void run(Args... args) {
    Kernel::template run<bytes>(args...);
  }
};

struct Avx512Target {
  static constexpr int bytes = 64;
  static constexpr int registers = 32;
  template <class Kernel, class... Args>
  __attribute__((target("avx512f,avx512vl,avx512bw,fma"))) SG_DETAIL_WHOLE_VECTORS SG_DETAIL_UNFUSED_KERNEL static void
  run(Args... args) {
    Kernel::template run<bytes>(args...);
  }
};
#endif

/// Calls `visit` with the target that stands for `set`.
template <class Visit>
auto visit_target([[maybe_unused]] InstructionSet set, Visit visit) {
#ifdef SG_DETAIL_X86
  if (set == InstructionSet::avx512) return visit(Avx512Target{});
  if (set == InstructionSet::avx2) return visit(Avx2Target{});
#endif
  return visit(PortableTarget{});
}

template <class Kernel, class... Args>
void run_kernel(InstructionSet set, Args... args) {
  visit_target(set, [&]<class Target>(Target) { Target::template run<Kernel, Args...>(args...); });
}

// Row and elementwise kernels are made for each expression, so they get two targets at most: that of the flags, and
// AVX2 if those lack it. g++ would compare 512-bit vectors lane by lane in code that has no such flags. They return
// vectors by value, so they need a compiler that inlines.
#if defined(SG_DETAIL_X86) && SG_DETAIL_NATIVE_BYTES == 16 && !defined(__NO_INLINE__) && !defined(__CUDACC__)
using WideTarget = Avx2Target;
#else
using WideTarget = FlagsTarget<SG_DETAIL_NATIVE_BYTES>;
#endif

/// For a call from such a kernel, on its own vectors.
template <int Bytes>
using TargetFor = std::conditional_t<Bytes == WideTarget::bytes, WideTarget, FlagsTarget<Bytes>>;

/// The best version of such a kernel, or with `wide` false that of the flags. The caller names its own file's two
/// targets, since the linker may otherwise take this function from a file with other flags.
template <class Kernel, bool wide, class Wide, int bytes, class... Args>
auto best_kernel() -> void (*)(Args...) {
  if constexpr (wide && Wide::bytes > bytes) {
    if (chosen_instruction_set().load(std::memory_order_relaxed) != InstructionSet::portable) {
      return &Wide::template run<Kernel, Args...>;
    }
  }
  return &FlagsTarget<bytes>::template run<Kernel, Args...>;
}

template <class Kernel, bool wide = true, class... Args>
void run_best(Args... args) {
  best_kernel<Kernel, wide, WideTarget, SG_DETAIL_NATIVE_BYTES, Args...>()(args...);
}

}  // namespace detail::cpu

/// The instructions that kernels use: the best that this processor has, unless set.
inline InstructionSet get_instruction_set() {
  return detail::cpu::chosen_instruction_set().load(std::memory_order_relaxed);
}

/// Sets them for the whole process. It changes no result. Throws if the processor lacks `set`.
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
