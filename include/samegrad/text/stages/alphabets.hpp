// The two ways in which vocabularies spell what does not print: a character for each byte, or a mark for each space.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "samegrad/io/settings.hpp"
#include "samegrad/text/unicode.hpp"

namespace samegrad::detail::tokens {

/// GPT-2's: a byte that prints in Latin-1 stands for itself, and the others take the characters from 256 up.
struct ByteAlphabet {
  std::array<unicode::Char, 256> character{};
  std::array<int, 256 + 68> byte{};  // -1 for a character that stands for none

  constexpr ByteAlphabet() {
    byte.fill(-1);
    unicode::Char spare = 256;
    for (int b = 0; b < 256; ++b) {
      const bool prints = (b > ' ' && b < 0x7F) || (b > 0xA0 && b != 0xAD);
      const unicode::Char code = prints ? b : spare++;
      character[static_cast<std::size_t>(b)] = code;
      byte[static_cast<std::size_t>(code)] = b;
    }
  }
};

inline constexpr ByteAlphabet byte_alphabet;

struct Metaspace {
  enum class Prepend : std::uint8_t { never, first, always };

  explicit Metaspace(const Settings& step) : mark(step["replacement"].string("▁")) {
    if (mark.empty() || unicode::decode(mark, 0).size != mark.size()) step["replacement"].wrong("one character");
    const std::string scheme = step["prepend_scheme"].string(step["add_prefix_space"].flag(true) ? "always" : "never");
    if (scheme != "always" && scheme != "first" && scheme != "never") step["prepend_scheme"].unsupported();
    prepend = scheme == "always" ? Prepend::always : scheme == "first" ? Prepend::first : Prepend::never;
  }

  std::string mark;
  Prepend prepend = Prepend::always;
};

}  // namespace samegrad::detail::tokens
