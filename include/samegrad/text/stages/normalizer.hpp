// The stage that rewrites text before it is cut.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/text/pattern.hpp"
#include "samegrad/text/stages/charsmap.hpp"
#include "samegrad/text/stages/sequence.hpp"

namespace samegrad::detail::tokens {

class Normalizer {
 public:
  explicit Normalizer(const Settings& stage) {
    for (const Settings& step : steps_of(stage, "normalizers")) add(step);
  }

  std::string operator()(std::string_view words) const {
    std::string out(words);
    for (const auto& step : steps_) {
      out = step(out);
      check_growth(words.size(), out.size());
    }
    return out;
  }

 private:
  using Char = unicode::Char;

  static bool is_ideograph(Char c) {
    return (c >= 0x4E00 && c <= 0x9FFF) || (c >= 0x3400 && c <= 0x4DBF) || (c >= 0xF900 && c <= 0xFAFF) ||
           (c >= 0x20000 && c <= 0x2A6DF) || (c >= 0x2A700 && c <= 0x2B81F) || (c >= 0x2B920 && c <= 0x2CEAF) ||
           (c >= 0x2F800 && c <= 0x2FA1F);
  }

  static void clean(std::string& out, Char c) {
    if (c == '\t' || c == '\n' || c == '\r') return out.push_back(' ');
    if (c != 0xFFFD && !unicode::is_control(c)) unicode::append(out, unicode::is_space(c) ? ' ' : c);
  }

  static void set_ideograph_apart(std::string& out, Char c) {
    if (is_ideograph(c)) out += ' ';
    unicode::append(out, c);
    if (is_ideograph(c)) out += ' ';
  }

  template <bool (*drops)(Char)>
  static void drop(std::string& out, Char c) {
    if (!drops(c)) unicode::append(out, c);
  }

  void add_by_character(void (*append)(std::string&, Char)) {
    steps_.emplace_back([append](std::string_view words) {
      std::string out;
      unicode::for_each(words, [&](Char c, std::string_view /*bytes*/) { append(out, c); });
      return out;
    });
  }

  void add_form(bool compatible, bool composed) {
    steps_.emplace_back([=](std::string_view words) { return unicode::normalized(words, compatible, composed); });
  }

  SG_DETAIL_OUTLINE void add(const Settings& step) {
    const auto type = step["type"].as<std::string>();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      add_form(type[2] == 'K', type.back() == 'C');
    } else if (type == "Lowercase") {
      add_by_character(unicode::append_lowercase);
    } else if (type == "StripAccents") {
      add_by_character(drop<unicode::is_mark>);
    } else if (type == "BertNormalizer") {
      const bool lowercase = step["lowercase"].flag(true);
      if (step["clean_text"].flag(true)) add_by_character(clean);
      if (step["handle_chinese_chars"].flag(true)) add_by_character(set_ideograph_apart);
      if (step["strip_accents"].flag(lowercase)) {
        add_form(false, false);
        add_by_character(drop<unicode::is_accent>);
      }
      if (lowercase) add_by_character(unicode::append_lowercase);
    } else if (type == "Strip") {
      steps_.emplace_back(
          [left = step["strip_left"].flag(true), right = step["strip_right"].flag(true)](std::string_view words) {
            return std::string(unicode::stripped(words, left, right, unicode::is_space));
          });
    } else if (type == "Prepend") {
      steps_.emplace_back([first = step["prepend"].as<std::string>()](std::string_view words) {
        return words.empty() ? std::string() : first + std::string(words);
      });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern(step["pattern"]), with = step["content"].as<std::string>()](
                              std::string_view words) { return pattern.replaced(words, with); });
    } else if (type == "Precompiled") {
      steps_.emplace_back(Charsmap(step["precompiled_charsmap"]));
    } else {
      step["type"].unsupported();
    }
  }

  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace samegrad::detail::tokens
