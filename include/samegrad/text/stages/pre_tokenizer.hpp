// The stage that cuts text into words, which no token crosses.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/text/pattern.hpp"
#include "samegrad/text/stages/alphabets.hpp"
#include "samegrad/text/stages/sequence.hpp"

namespace samegrad::detail::tokens {

class PreTokenizer {
 public:
  struct Piece {
    std::string_view words;
    bool starts_text;
  };
  using Emit = FunctionRef<void(Piece)>;

  explicit PreTokenizer(const Settings& stage) {
    for (const Settings& step : steps_of(stage, "pretokenizers")) add(step);
  }

  void operator()(Piece whole, Emit emit) const {
    std::size_t bytes = 0;
    run(0, whole, whole.words.size(), [&](Piece word) {
      check_growth(whole.words.size(), bytes += word.words.size());
      emit(word);
    });
  }

 private:
  /// What becomes of a delimiter.
  enum class Behavior : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };
  using Found = FunctionRef<void(std::size_t, std::size_t)>;
  using Search = std::function<void(std::string_view, Found)>;

  static Behavior behavior_of(const Settings& field) {
    constexpr std::array<std::string_view, 5> names{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                                    "Contiguous"};
    const auto* found = std::find(names.begin(), names.end(), field.string("Isolated"));
    if (found == names.end()) field.unsupported();
    return static_cast<Behavior>(found - names.begin());
  }

  static Search matches(Pattern pattern) {
    return [own = std::move(pattern)](std::string_view words, Found found) { own.for_each_match(words, found); };
  }

  template <class Test>
  static Search characters(Test test) {
    return [test](std::string_view words, Found found) {
      unicode::for_each(words, [&](unicode::Char code, std::string_view bytes) {
        const auto at = static_cast<std::size_t>(bytes.data() - words.data());
        if (test(code)) found(at, at + bytes.size());
      });
    };
  }

  static void split(Piece piece, const Search& search, Behavior behavior, bool invert, Emit emit) {
    std::size_t begin = 0;  // of the word that is being made
    std::size_t done = 0;
    bool after_delimiter = false;
    const auto finish = [&] {
      if (!(behavior == Behavior::removed && after_delimiter)) {
        emit({piece.words.substr(begin, done - begin), piece.starts_text && begin == 0});
      }
      begin = done;
    };
    const auto take = [&](std::size_t end, bool delimiter) {
      const bool joins = (behavior == Behavior::with_previous && delimiter && !after_delimiter) ||
                         (behavior == Behavior::with_next && !delimiter && after_delimiter) ||
                         (behavior == Behavior::contiguous && delimiter == after_delimiter);
      if (!joins) finish();
      done = end;
      after_delimiter = delimiter;
    };
    search(piece.words, [&](std::size_t first, std::size_t end) {
      if (first > done) take(first, invert);
      take(end, !invert);
    });
    if (done < piece.words.size()) take(piece.words.size(), invert);
    finish();
  }

  void add_split(Search search, Behavior behavior, bool invert = false) {
    steps_.emplace_back(
        [=, own = std::move(search)](Piece piece, Emit emit) { split(piece, own, behavior, invert, emit); });
  }

  void add_byte_level(const Settings& step) {
    if (step["add_prefix_space"].flag(true)) {
      steps_.emplace_back([](Piece piece, Emit emit) {
        emit({(piece.words[0] == ' ' ? "" : " ") + std::string(piece.words), piece.starts_text});
      });
    }
    if (step["use_regex"].flag(true)) {
      add_split(matches({step, R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"}),
                Behavior::isolated);
    }
    steps_.emplace_back([](Piece piece, Emit emit) {
      std::string spelt;
      for (const char byte : piece.words) {
        unicode::append(spelt, byte_alphabet.character[static_cast<unsigned char>(byte)]);
      }
      emit({spelt, piece.starts_text});
    });
  }

  void add_metaspace(const Settings& step) {
    const Metaspace rule(step);
    steps_.emplace_back([rule](Piece piece, Emit emit) {
      const std::string spelt = unicode::replaced(piece.words, " ", rule.mark);
      const bool prepends = rule.prepend == Metaspace::Prepend::always ||
                            (rule.prepend == Metaspace::Prepend::first && piece.starts_text);
      emit({prepends && !spelt.starts_with(rule.mark) ? rule.mark + spelt : spelt, piece.starts_text});
    });
    if (!step["split"].flag(true)) return;
    add_split(characters([mark = unicode::decode(rule.mark, 0).code](unicode::Char code) { return code == mark; }),
              Behavior::with_next);
  }

  SG_DETAIL_OUTLINE void add(const Settings& step) {
    const auto type = step["type"].as<std::string>();
    if (type == "ByteLevel") {
      add_byte_level(step);
    } else if (type == "Metaspace") {
      add_metaspace(step);
    } else if (type == "Split") {
      add_split(matches(Pattern(step["pattern"])), behavior_of(step["behavior"]), step["invert"].flag(false));
    } else if (type == "Digits") {
      add_split(characters(unicode::is_number),
                step["individual_digits"].flag(false) ? Behavior::isolated : Behavior::contiguous);
    } else if (type == "Punctuation") {
      add_split(characters(unicode::is_punctuation), behavior_of(step["behavior"]));
    } else if (type == "Whitespace") {
      add_split(matches({step, R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]+|)"
                               R"([^\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}\s]+)"}),
                Behavior::removed, true);
    } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
      add_split(characters(unicode::is_space), Behavior::removed);
      if (type == "BertPreTokenizer") add_split(characters(unicode::is_punctuation), Behavior::isolated);
    } else {
      step["type"].unsupported();
    }
  }

  void run(std::size_t step, Piece piece, std::size_t source_size, Emit emit) const {
    if (piece.words.empty()) return;
    check_growth(source_size, piece.words.size());
    if (step == steps_.size()) return emit(piece);
    steps_[step](piece, [&](Piece part) { run(step + 1, part, source_size, emit); });
  }

  std::vector<std::function<void(Piece, Emit)>> steps_;
};

}  // namespace samegrad::detail::tokens
