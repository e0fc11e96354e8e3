// SentencePiece's compiled normalisation rules: a length, a double-array trie of that many bytes, and the replacements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/io/settings.hpp"
#include "samegrad/text/unicode.hpp"

namespace samegrad::detail::tokens {

class Charsmap {
 public:
  SG_DETAIL_OUTLINE explicit Charsmap(const Settings& field) {
    const std::string bytes = from_base64(field);
    std::uint32_t length = 0;
    if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
    if (length == 0 || length % 4 != 0 || length > bytes.size() - sizeof length) field.fail("is truncated");
    units_.resize(length / 4);
    std::memcpy(units_.data(), bytes.data() + sizeof length, length);
    replacements_ = bytes.substr(sizeof length + length);
    if (unicode::valid_length(replacements_) < replacements_.size()) field.fail("holds text that is not UTF-8");
  }

  /// As the tokenizers library applies the rules: to each short grapheme, and failing that to its characters.
  SG_DETAIL_OUTLINE std::string operator()(std::string_view words) const {
    std::string out;
    std::size_t begin = 0;
    const auto finish = [&](std::size_t end) {
      const std::string_view grapheme = words.substr(begin, end - begin);
      begin = end;
      if (const auto whole = grapheme.size() < 6 ? find(grapheme) : std::nullopt) {
        out += *whole;
        return;
      }
      unicode::for_each(grapheme,
                        [&](unicode::Char /*code*/, std::string_view own) { out += find(own).value_or(own); });
    };
    unicode::Char last = -1;
    std::int32_t state = 0;
    unicode::for_each(words, [&](unicode::Char code, std::string_view own) {
      if (last >= 0 && utf8proc_grapheme_break_stateful(last, code, &state)) {
        finish(static_cast<std::size_t>(own.data() - words.data()));
        state = 0;
      }
      last = code;
    });
    finish(words.size());
    return out;
  }

 private:
  static std::string from_base64(const Settings& field) {
    constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string out;
    std::size_t bits = 0;
    int count = 0;
    for (const char digit : field.as<std::string>()) {
      if (digit == '=') break;
      if (digits.find(digit) == std::string_view::npos) field.wrong("Base64");
      bits = bits << 6 | digits.find(digit);
      if ((count += 6) >= 8) out.push_back(static_cast<char>(bits >> (count -= 8)));
    }
    return out;
  }

  /// What replaces the shortest start of `key` that has a rule.
  std::optional<std::string_view> find(std::string_view key) const {
    const auto unit = [&](std::size_t at) { return at < units_.size() ? units_[at] : 0; };
    const auto offset = [](std::uint32_t of) { return std::size_t{of >> 10} << ((of & 0x200) >> 6); };
    std::size_t node = offset(unit(0));
    for (const char letter : key) {
      const auto byte = static_cast<unsigned char>(letter);
      const std::uint32_t child = unit(node ^ byte);
      if (byte == 0 || (child & 0x800000FF) != byte) break;
      node ^= byte ^ offset(child);
      if ((child & 0x100) == 0) continue;
      const std::size_t at = unit(node) & 0x7FFFFFFF;
      if (at > replacements_.size() || unicode::continues(replacements_[at])) break;
      return replacements_.c_str() + at;
    }
    return std::nullopt;
  }

  std::vector<std::uint32_t> units_;
  std::string replacements_;  // each ends in a NUL
};

}  // namespace samegrad::detail::tokens
