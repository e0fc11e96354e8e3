// Catch2 (2.13 or 3), and the checks that need no tensor.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

/// Ends a test case that cannot run here, and says why.
#ifdef SKIP
#define SG_SKIP(reason) SKIP(reason)
#else
#define SG_SKIP(reason)          \
  do {                           \
    WARN("skipped: " << reason); \
    return;                      \
  } while (false)
#endif

/// `CHECK_ERROR(matmul(a, b), "matmul", "[2, 3]")`: the statement throws `sg::Error`, with each piece in its message.
/// A statement with a comma outside parentheses goes in parentheses of its own.
#define CHECK_ERROR(statement, ...) ::test::check_error([&] { (void)(statement); }, {__VA_ARGS__})

namespace samegrad {}
namespace sg = samegrad;

namespace test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// As a default argument, the line that called a check.
struct Caller {
  explicit Caller(const char* from_file = __builtin_FILE(), int from_line = __builtin_LINE())
      : file(from_file), line(from_line) {}

  const char* file;
  int line;
};

/// A value passes when |actual - expected| <= absolute + relative * |expected|, or both are NaN or the same infinity.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Row-major values on the host.
struct Array {
  std::vector<std::int64_t> shape;
  std::vector<double> values;
};

/// Counts as one assertion, which fails unless `problem` is empty.
void report(const std::string& problem, Caller caller);

void check_error(const std::function<void()>& statement, std::initializer_list<std::string_view> pieces,
                 Caller caller = Caller());

/// A failure prints the first values that differ.
void check_values(const std::vector<double>& actual, const std::vector<double>& expected, Tolerance tolerance,
                  Caller caller = Caller());

/// `check_values`, after checking that the shapes are equal.
void check_arrays(const Array& actual, const Array& expected, Tolerance tolerance, Caller caller = Caller());

/// If this is set and returns a reason, the program reports a skip (exit code 77) and runs no test.
inline const char* (*reason_to_skip_all)() = nullptr;

}  // namespace test
