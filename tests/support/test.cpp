#include "support/test.hpp"

#include <cmath>
#include <cstddef>

#include "samegrad/core/error.hpp"
#include "samegrad/core/shape.hpp"

namespace test {
namespace {

using sg::detail::text;

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

}  // namespace

void report(const std::string& problem, Caller caller) {
  if (problem.empty()) {
    SUCCEED();
  } else {
    FAIL_CHECK(caller.file << ":" << caller.line << ": " << problem);
  }
}

void check_error(const std::function<void()>& statement, std::initializer_list<std::string_view> pieces,
                 Caller caller) {
  try {
    statement();
  } catch (const sg::Error& error) {
    const std::string_view message = error.what();
    std::string missing;
    for (const std::string_view piece : pieces) {
      if (message.find(piece) == std::string_view::npos) missing += text(" \"", piece, "\"");
    }
    return report(missing.empty() ? "" : text("the message \"", message, "\" lacks", missing), caller);
  }
  report("nothing was thrown", caller);
}

void check_values(const std::vector<double>& actual, const std::vector<double>& expected, Tolerance tolerance,
                  Caller caller) {
  if (actual.size() != expected.size()) {
    return report(text("got ", actual.size(), " values, expected ", expected.size()), caller);
  }
  std::size_t wrong = 0;
  std::string examples;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (is_close(actual[i], expected[i], tolerance)) continue;
    if (++wrong <= 6) examples += text("\n  [", i, "] got ", actual[i], ", expected ", expected[i]);
  }
  report(wrong == 0 ? ""
                    : text(wrong, " of ", actual.size(), " values differ (relative ", tolerance.relative, ", absolute ",
                           tolerance.absolute, ")", examples),
         caller);
}

void check_arrays(const Array& actual, const Array& expected, Tolerance tolerance, Caller caller) {
  if (actual.shape != expected.shape) {
    return report(text("got the shape ", sg::Shape(actual.shape), ", expected ", sg::Shape(expected.shape)), caller);
  }
  check_values(actual.values, expected.values, tolerance, caller);
}

}  // namespace test
