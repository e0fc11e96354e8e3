// UTF-8, and the properties of characters that tokenizers use, on utf8proc.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/core/error.hpp"
#include "samegrad/text/newer_characters.hpp"

namespace samegrad::detail::unicode {

using Char = std::int32_t;

inline constexpr std::string_view replacement = "\xEF\xBF\xBD";

struct Decoded {
  Char code;
  std::size_t size;  // 0 if the bytes are not UTF-8
};

inline Decoded decode(std::string_view bytes, std::size_t at) {
  if (static_cast<unsigned char>(bytes[at]) < 0x80) return {bytes[at], 1};
  Char code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(bytes.data() + at),
                                     static_cast<utf8proc_ssize_t>(bytes.size() - at), &code);
  return {code, size < 0 ? 0 : static_cast<std::size_t>(size)};
}

/// The length of the longest start of `bytes` that is UTF-8.
inline std::size_t valid_length(std::string_view bytes) {
  std::size_t at = 0;
  for (std::size_t size = 0; at < bytes.size() && (size = decode(bytes, at).size) > 0;) at += size;
  return at;
}

/// Everything below takes text that has passed this.
inline void check(const char* op, std::string_view bytes) {
  const std::size_t valid = valid_length(bytes);
  if (valid < bytes.size()) fail(op, "the text is not UTF-8 at byte ", valid);
}

inline bool continues(char byte) { return (byte & 0xC0) == 0x80; }

/// Where the character before `at` starts.
inline std::size_t previous(std::string_view bytes, std::size_t at) {
  while (continues(bytes[--at])) {
  }
  return at;
}

/// Calls `visit(code, its bytes)` for each character.
template <class Visit>
void for_each(std::string_view bytes, Visit visit) {
  for (std::size_t at = 0; at < bytes.size();) {
    const Decoded next = decode(bytes, at);
    visit(next.code, bytes.substr(at, next.size));
    at += next.size;
  }
}

inline void append(std::string& out, Char code) {
  if (code < 0x80) return out.push_back(static_cast<char>(code));
  std::array<std::uint8_t, 4> bytes{};
  const auto size = static_cast<std::size_t>(utf8proc_encode_char(code, bytes.data()));
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

inline bool is_in(Char code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

inline bool is_space(Char code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || is_in(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}
inline bool is_number(Char code) { return is_in(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
inline bool is_mark(Char code) {
  return is_in(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME)
             ? !changed_as_mark(code)
             : utf8proc_category(code) != UTF8PROC_CATEGORY_CN && changed_as_mark(code);
}
inline bool is_word(Char code) {
  // The two joiners, and the Latin letters in circles and squares, which are symbols.
  static constexpr std::array others{0x200C,  0x200E,  0x24B6,  0x24EA,  0x1F130,
                                     0x1F14A, 0x1F150, 0x1F16A, 0x1F170, 0x1F18A};
  if (is_within(others, code)) return true;
  return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || utf8proc_category(code) == UTF8PROC_CATEGORY_PC;
}

// BERT's three classes, as the tokenizers library has them.

inline bool is_punctuation(Char code) {
  if (code < 0x80) return code > ' ' && code < 0x7F && (code == '_' || !is_word(code));
  return is_in(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) ? !is_newer(code) : was_punctuation(code);
}
inline bool is_accent(Char code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_MN ? !is_newer(code) : was_accent(code);
}
inline bool is_control(Char code) { return is_in(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) && !is_newer(code); }

inline void append_lowercase(std::string& out, Char code) {
  append(out, utf8proc_tolower(code));
  if (code == 0x130) append(out, 0x307);  // the one letter whose lower case is two characters
}

/// The part of `bytes` that is left without the characters at its start, its end or both for which `drops` holds.
template <class Drops>
std::string_view stripped(std::string_view bytes, bool left, bool right, Drops drops) {
  while (left && !bytes.empty() && drops(decode(bytes, 0).code)) bytes.remove_prefix(decode(bytes, 0).size);
  while (right && !bytes.empty() && drops(decode(bytes, previous(bytes, bytes.size())).code)) {
    bytes = bytes.substr(0, previous(bytes, bytes.size()));
  }
  return bytes;
}

/// NFC, NFD, NFKC or NFKD. utf8proc's own call orders a run of marks in quadratic time.
SG_DETAIL_OUTLINE inline std::string normalized(std::string_view bytes, bool compatible, bool composed) {
  if (std::all_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0x80) == 0; })) return std::string(bytes);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                                      (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::string out;
  std::vector<Char> codes;
  const auto order = [](Char code) { return utf8proc_get_property(code)->combining_class; };
  const auto flush = [&] {
    for (auto run = codes.begin(); run != codes.end();) {
      const auto end = std::find_if(run + 1, codes.end(), [&](Char code) { return order(code) == 0; });
      if (end - run > 1) std::stable_sort(run, end, [&](Char a, Char b) { return order(a) < order(b); });
      run = end;
    }
    codes.resize(static_cast<std::size_t>(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options)));
    for (const Char code : codes) append(out, code);
    codes.clear();
  };
  for_each(bytes, [&](Char code, std::string_view own) {
    if (escapes_normalization(code)) {
      flush();
      out += own;
      return;
    }
    std::array<Char, 18> parts{};  // the longest is that of U+FDFA
    int state = 0;
    const auto count = utf8proc_decompose_char(code, parts.data(), std::ssize(parts), options, &state);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  });
  flush();
  return out;
}

inline std::string replaced(std::string_view bytes, std::string_view from, std::string_view to) {
  std::string out;
  for (std::size_t at = 0; (at = bytes.find(from)) != std::string_view::npos; bytes.remove_prefix(at + from.size())) {
    out.append(bytes.substr(0, at)).append(to);
  }
  return out.append(bytes);
}

}  // namespace samegrad::detail::unicode
