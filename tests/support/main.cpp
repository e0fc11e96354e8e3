// The entry point of every Catch2 test program.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#endif

#include <iostream>

#include "support/test.hpp"

// LLVM's OpenMP runtime leaks memory of its own. This also hides any leak inside a parallel region, but only under
// clang: g++ has another runtime.
extern "C" const char* __lsan_default_suppressions() { return "leak:libomp.so"; }

int main(int argc, char** argv) {
  if (const char* reason = test::reason_to_skip_all != nullptr ? test::reason_to_skip_all() : nullptr) {
    std::cout << "skipped: " << reason << '\n';
    return 77;
  }
  // Catch2 returns the number of failures, which could be 77.
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}
