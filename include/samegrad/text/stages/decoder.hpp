// The stage that turns tokens back into text. Each step works on a stream, and holds back what a later token could
// change, so decoding a token at a time gives the same text as decoding all at once.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/text/pattern.hpp"
#include "samegrad/text/stages/alphabets.hpp"
#include "samegrad/text/stages/sequence.hpp"

namespace samegrad::detail::tokens {

/// A copy is a stream of its own.
class Decoder {
 public:
  SG_DETAIL_OUTLINE Decoder(const Settings& stage, bool cleans_up) {
    if (!stage.present()) {
      add_by_token([](std::string_view token, bool first) { return (first ? "" : " ") + std::string(token); });
    }
    bool fused = false;
    const std::vector<Settings> steps = steps_of(stage, "decoders");
    if (steps.size() > 8) stage.fail("has over 8 steps");  // each could multiply the length of a token
    for (const Settings& step : steps) add(step, fused);
    if (cleans_up) add_clean_up();
  }

  void push(std::string_view token, std::string& out) { run(0, token, out); }

  void finish(std::string& out) {
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      steps_[step](std::nullopt, [&](std::string_view piece) { run(step + 1, piece, out); });
    }
  }

 private:
  using Emit = FunctionRef<void(std::string_view)>;
  using Token = std::optional<std::string_view>;  // none at the end

  static std::string without_spaces_before_punctuation(std::string words) {
    for (const std::string_view from : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
      words = unicode::replaced(words, from, from == " ' " ? "'" : from.substr(1));
    }
    return words;
  }

  /// How many of the first bytes could start a character, which they do not complete.
  static std::size_t incomplete_length(std::string_view bytes) {
    std::size_t length = std::min<std::size_t>(bytes.size(), 3);
    for (; length > 0; --length) {
      for (const char filler : {'\x80', '\xBF'}) {
        if (unicode::decode(std::string(bytes.substr(0, length)).append(3, filler), 0).size > length) return length;
      }
    }
    return 0;
  }

  void add_by_token(std::function<std::string(std::string_view token, bool first)> rewrite) {
    steps_.emplace_back([own = std::move(rewrite), first = true](Token token, Emit emit) mutable {
      if (token) emit(own(*token, std::exchange(first, false)));
    });
  }

  void add_byte_level() {
    add_by_token([](std::string_view token, bool /*first*/) {
      std::string bytes;
      bool spelt = true;  // an added token need not be
      unicode::for_each(token, [&](unicode::Char code, std::string_view /*own*/) {
        const auto at = static_cast<std::size_t>(code);
        spelt = spelt && at < byte_alphabet.byte.size() && byte_alphabet.byte[at] >= 0;
        if (spelt) bytes.push_back(static_cast<char>(byte_alphabet.byte[at]));
      });
      return spelt ? bytes : std::string(token);
    });
    steps_.emplace_back([held = std::string()](Token token, Emit emit) mutable {
      held += token.value_or("");
      std::string_view rest = held;
      while (!rest.empty()) {
        const std::size_t valid = unicode::valid_length(rest);
        const std::size_t started = valid > 0 ? 0 : incomplete_length(rest);
        if (token && started == rest.size()) break;
        emit(valid > 0 ? rest.substr(0, valid) : unicode::replacement);
        rest.remove_prefix(std::max({valid, started, std::size_t{1}}));
      }
      held.erase(0, held.size() - rest.size());
    });
  }

  /// A run of byte tokens is text only if all of it is, so it is held until it ends.
  void add_byte_fallback() {
    steps_.emplace_back([held = std::string()](Token token, Emit emit) mutable {
      if (token && token->size() == 6 && token->starts_with("<0x") && token->back() == '>') {
        unsigned char byte = 0;
        const char* digits = token->data() + 3;
        if (std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
          return held.push_back(static_cast<char>(byte));
        }
      }
      if (unicode::valid_length(held) < held.size()) {
        for (std::size_t i = 0; i < held.size(); ++i) emit(unicode::replacement);
      } else if (!held.empty()) {
        emit(held);
      }
      held.clear();
      if (token) emit(*token);
    });
  }

  /// Once tokens are `fused`, their pieces are one token.
  void add_strip(const Settings& step, bool fused) {
    step["stop"].require(0);
    const Index most = step["start"].integer(0);
    steps_.emplace_back([=, left = most, mark = step["content"].as<std::string>()](Token token, Emit emit) mutable {
      if (!token) return;
      if (!fused) left = most;
      for (; left > 0 && !mark.empty() && token->starts_with(mark); --left) token->remove_prefix(mark.size());
      if (!token->empty()) left = 0;
      emit(*token);
    });
  }

  /// Only an end that starts with a space, and has nothing but these characters, can be part of a later replacement.
  void add_clean_up() {
    steps_.emplace_back([held = std::string()](Token token, Emit emit) mutable {
      const std::size_t last = token ? token->find_last_not_of(" 'nvr") : 0;
      std::size_t ready = last == std::string_view::npos ? 0 : held.size() + last;
      held += token.value_or("");
      ready = std::min(held.find(' ', ready), held.size());
      emit(without_spaces_before_punctuation(held.substr(0, ready)));
      held.erase(0, ready);
    });
  }

  SG_DETAIL_OUTLINE void add(const Settings& step, bool& fused) {
    const auto type = step["type"].as<std::string>();
    if (fused && type != "Strip" && type != "Fuse")
      step.fail("follows a step that joins tokens, which is not supported");
    if (type == "ByteLevel" || type == "Fuse") {
      if (type == "ByteLevel") add_byte_level();
      fused = true;
    } else if (type == "ByteFallback") {
      add_byte_fallback();
    } else if (type == "Strip") {
      add_strip(step, fused);
    } else if (type == "Replace") {
      add_by_token([pattern = Pattern(step["pattern"]), with = step["content"].as<std::string>()](
                       std::string_view token, bool /*first*/) { return pattern.replaced(token, with); });
    } else if (type == "Metaspace") {
      add_by_token([rule = Metaspace(step)](std::string_view token, bool first) {
        return unicode::replaced(token, rule.mark, first && rule.prepend != Metaspace::Prepend::never ? "" : " ");
      });
    } else if (type == "WordPiece") {
      add_by_token([prefix = step["prefix"].string("##"), cleans = step["cleanup"].flag(true)](std::string_view token,
                                                                                               bool first) {
        std::string piece(token);
        if (!first) piece = piece.starts_with(prefix) ? piece.substr(prefix.size()) : " " + piece;
        return cleans ? unicode::replaced(without_spaces_before_punctuation(piece), " do not", " don't") : piece;
      });
    } else {
      step["type"].unsupported();
    }
  }

  void run(std::size_t step, std::string_view piece, std::string& out) {
    if (step == steps_.size()) {
      out += piece;
      return;
    }
    steps_[step](piece, [&](std::string_view next) { run(step + 1, next, out); });
  }

  std::vector<std::function<void(Token, Emit)>> steps_;
};

}  // namespace samegrad::detail::tokens
