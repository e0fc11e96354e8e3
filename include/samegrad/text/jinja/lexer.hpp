// Cuts a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks` on, as transformers has them.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/text/jinja/value.hpp"

namespace samegrad::detail::jinja {

struct Token {
  enum class Kind : std::uint8_t { text, output, statement, close, name, number, string, symbol, end };

  Kind kind;
  std::string words;
  int line;
};

class Lexer {
 public:
  /// `line` follows the reading, for a message.
  Lexer(std::string_view source, int& line)
      : source_(unicode::replaced(unicode::replaced(source, "\r\n", "\n"), "\r", "\n")), line_(line) {
    if (source_.ends_with('\n')) source_.pop_back();
    rest_ = source_;
    while (!rest_.empty()) read_text_and_tag();
    add(Token::Kind::end, "the end");
  }

  std::vector<Token> tokens;

 private:
  static constexpr std::size_t none = std::string_view::npos;
  static constexpr std::string_view digits = "0123456789";
  static constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

  void add(Token::Kind kind, std::string_view words) { tokens.push_back({kind, std::string(words), line_}); }

  std::string_view take(std::size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool accept(std::string_view words) { return rest_.starts_with(words) && !take(words.size()).empty(); }
  void skip_space() { take(rest_.size() - unicode::stripped(rest_, true, false, unicode::is_space).size()); }

  void read_text_and_tag() {
    std::size_t open = rest_.find('{');
    while (open != none && rest_.substr(open + 1, 1).find_first_of("{%#") != 0) open = rest_.find('{', open + 1);
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view words = take(open);
    if (open == none) return add(Token::Kind::text, words);
    const char kind = take(2)[1];
    const std::string_view bare = unicode::stripped(words, false, true, unicode::is_space);
    if (accept("-")) {
      words = bare;
    } else if (const std::size_t line = words.rfind('\n') + 1; !accept("+") && kind != '{') {
      if (bare.size() <= line && (line > 0 || starts_line)) words = words.substr(0, line);
    }
    add(Token::Kind::text, words);
    if (kind == '#') {
      const std::size_t close = rest_.find("#}");
      if (close == none) refuse("a comment is not closed");
      take(close > 0 && (rest_[close - 1] == '-' || rest_[close - 1] == '+') ? close - 1 : close);
      read_close("#}");
      return;
    }
    add(kind == '{' ? Token::Kind::output : Token::Kind::statement, "a tag");
    for (int braces = 0; skip_space(), braces > 0 || !read_close(kind == '{' ? "}}" : "%}");) read_token(braces);
    add(Token::Kind::close, "the end of the tag");
  }

  bool read_close(const std::string& mark) {
    if (accept("-" + mark)) {
      skip_space();
    } else if (accept(mark)) {
      if (mark != "}}") accept("\n");
    } else {
      return mark != "}}" && accept("+" + mark);
    }
    return true;
  }

  void read_token(int& braces) {
    if (rest_.empty()) refuse("a tag is not closed");
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (digits.find(rest_[0]) != none) {
      std::size_t end = rest_.find_first_not_of(digits);
      if (end != none && rest_[end] == '.' && rest_.substr(end + 1, 1).find_first_of(digits) == 0) {
        end = rest_.find_first_not_of(digits, end + 1);
      }
      return add(Token::Kind::number, take(end));
    }
    if (letters.find(rest_[0]) != none) return add(Token::Kind::name, take(rest_.find_first_not_of(letters)));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return add(Token::Kind::symbol, pair);
    }
    braces += rest_[0] == '{' ? 1 : rest_[0] == '}' && braces > 0 ? -1 : 0;
    add(Token::Kind::symbol, take(unicode::decode(rest_, 0).size));
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string words;
    while (!accept(quote)) {
      if (rest_.empty()) refuse("a string is not closed");
      accept("\\") ? read_escape(words) : void(words += take(1));
    }
    add(Token::Kind::string, words);
  }

  void read_escape(std::string& words) {
    constexpr std::string_view names = "nrtabfv\\'\"";
    constexpr std::string_view meanings = "\n\r\t\a\b\f\v\\'\"";
    const std::size_t length = accept("x") ? 2 : accept("u") ? 4 : accept("U") ? 8 : 0;
    if (length > 0) {
      const std::string_view hex = take(length);
      unicode::Char code = -1;
      const auto read = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr - hex.data();
      if (static_cast<std::size_t>(read) != length || !utf8proc_codepoint_valid(code) || code < 0) {
        refuse("a string has a bad escape");
      }
      unicode::append(words, code);
    } else if (!rest_.empty() && names.find(rest_[0]) != none) {
      words += meanings[names.find(take(1)[0])];
    } else if (rest_.find_first_of("01234567N") == 0) {
      refuse("octal and named escapes are not supported");
    } else if (!accept("\n")) {
      words += '\\';
    }
  }

  std::string source_;
  std::string_view rest_;
  int& line_;
};

}  // namespace samegrad::detail::jinja
