// The exception type, and the helpers that word its messages.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "samegrad/core/config.hpp"

namespace samegrad {

/// Base of everything the library throws. The message names the operation, the rule and the actual values.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device could not provide the memory that a tensor needs.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

namespace detail {

template <class T>
SG_DETAIL_OUTLINE void append_text(std::string& out, const T& part) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    out += std::string_view(part);
  } else if constexpr (std::same_as<T, bool>) {
    out += part ? "true" : "false";
  } else if constexpr (std::is_arithmetic_v<T>) {
    std::array<char, 48> digits{};
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), part).ptr);
  } else {
    out += to_string(part);
  }
}

/// Joins strings, numbers and anything that has a `to_string`.
template <class... Parts>
SG_DETAIL_OUTLINE std::string text(Parts... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

/// Throws `Error` with the message "op: parts...".
template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(std::string_view op, Parts... parts) {
  throw Error(text(op, ": ", parts...));
}

/// False, but only once instantiated: for a `static_assert` in a branch that must not be taken.
template <class...>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace samegrad
