// The exception type, and the helpers that word its messages.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "samegrad/core/config.hpp"

namespace samegrad {

/// Base of everything the library throws. The message names the operation, the rule and the actual values.
class SG_DETAIL_SHARED Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device could not provide the memory that a tensor needs.
class SG_DETAIL_SHARED OutOfMemory : public Error {
 public:
  using Error::Error;
};

namespace detail {

template <class T>
SG_DETAIL_COLD void append_text(std::string& out, const void* erased) {
  const T& part = *static_cast<const T*>(erased);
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

/// A piece of a message, with its type erased, so that the many messages share their code.
struct TextPart {
  const void* value;
  void (*append)(std::string&, const void*);
};

SG_DETAIL_COMPILED std::string join_text(std::initializer_list<TextPart> parts) {
  std::string out;
  for (const TextPart& part : parts) part.append(out, part.value);
  return out;
}

[[noreturn]] SG_DETAIL_COLD inline void throw_error(std::string_view op, std::initializer_list<TextPart> parts) {
  throw Error(std::string(op).append(": ").append(join_text(parts)));
}

/// Joins strings, numbers and anything that has a `to_string`.
template <class... Parts>
SG_DETAIL_OUTLINE std::string text(Parts... parts) {
  return join_text({TextPart{&parts, append_text<Parts>}...});
}

/// Throws `Error` with the message "op: parts...".
template <class... Parts>
[[noreturn]] SG_DETAIL_COLD void fail(std::string_view op, Parts... parts) {
  throw_error(op, {TextPart{&parts, append_text<Parts>}...});
}

/// False, but only once instantiated: for a `static_assert` in a branch that must not be taken.
template <class...>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace samegrad
