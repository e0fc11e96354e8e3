// Treats subnormal numbers as zero for a while. Arithmetic on one can cost a hundred cycles, and an optimizer's moments
// decay into them wherever a gradient stays zero.
#pragma once

#include <cstdint>

namespace samegrad::detail::cpu {

/// Affects the calling thread until the end of the scope. The compiler does not know that arithmetic depends on the
/// mode, so the work must be in a function that it cannot inline.
class FlushSubnormals {
 public:
  FlushSubnormals() { write(previous_ | flush); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { write(previous_); }

 private:
#if defined(__SSE2__)
  using Mode = unsigned;
  static constexpr Mode flush = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero
  static Mode read() { return __builtin_ia32_stmxcsr(); }
  static void write(Mode mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  using Mode = std::uint64_t;
  static constexpr Mode flush = Mode{1} << 24;  // FPCR.FZ
  static Mode read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = unsigned;
  static constexpr Mode flush = 0;
  static Mode read() { return 0; }
  static void write(Mode /*mode*/) {}
#endif

  Mode previous_ = read();
};

}  // namespace samegrad::detail::cpu
