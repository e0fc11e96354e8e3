// A tokenizer's pattern: a plain string, or a regular expression on Oniguruma, for which they are written.
#pragma once

#include <oniguruma.h>

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "samegrad/core/function_ref.hpp"
#include "samegrad/io/settings.hpp"
#include "samegrad/text/unicode.hpp"

namespace samegrad::detail::tokens {

class Pattern {
 public:
  /// From `{"String": ...}` or `{"Regex": ...}`.
  explicit Pattern(const Settings& settings) {
    if (settings["Regex"].present()) {
      compile(settings, settings["Regex"].as<std::string>());
    } else if ((literal_ = settings["String"].as<std::string>()).empty()) {
      settings["String"].unsupported();
    }
  }
  Pattern(const Settings& owner, std::string_view regex) { compile(owner, regex); }

  /// Calls `found(begin, end)` for each match in turn.
  SG_DETAIL_OUTLINE void for_each_match(std::string_view words,
                                        FunctionRef<void(std::size_t, std::size_t)> found) const {
    if (!regex_) {
      for (std::size_t at = 0; (at = words.find(literal_, at)) != std::string_view::npos; at += literal_.size()) {
        found(at, at + literal_.size());
      }
      return;
    }
    const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(onig_region_new(),
                                                                    [](OnigRegion* r) { onig_region_free(r, 1); });
    const std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits(onig_new_match_param(),
                                                                            &onig_free_match_param);
    if (!region || !limits) throw std::bad_alloc();
    // A usual pattern steps back a few times for each character of a run, and a pathological one without end.
    const auto steps = 1'000'000 + 64 * static_cast<unsigned long>(words.size());
    onig_set_retry_limit_in_match_of_match_param(limits.get(), steps);
    onig_set_retry_limit_in_search_of_match_param(limits.get(), steps);
    const auto* start = reinterpret_cast<const OnigUChar*>(words.data());
    const auto* end = start + words.size();
    for (std::size_t at = 0, last = std::string_view::npos; at <= words.size();) {
      const int status = onig_search_with_param(regex_.get(), start, end, start + at, end, region.get(),
                                                ONIG_OPTION_NONE, limits.get());
      if (status == ONIG_MISMATCH) return;
      if (status < 0) fail("Tokenizer", "the pattern ", in_quotes(literal_), " failed: ", message(status, nullptr));
      const auto first = static_cast<std::size_t>(region->beg[0]);
      const auto stop = static_cast<std::size_t>(region->end[0]);
      if (first < at || (stop < words.size() && unicode::continues(words[stop]))) {
        fail("Tokenizer", "the pattern ", in_quotes(literal_), " matches backwards, or inside a character");
      }
      if (stop != last) found(first, stop);
      at = stop != last ? stop : at + (at < words.size() ? unicode::decode(words, at).size : 1);
      last = stop;
    }
  }

  std::string replaced(std::string_view words, std::string_view with) const {
    std::string out;
    std::size_t done = 0;
    for_each_match(words, [&](std::size_t begin, std::size_t end) {
      out.append(words.substr(done, begin - done)).append(with);
      done = end;
    });
    return out.append(words.substr(done));
  }

 private:
  static std::string message(int status, OnigErrorInfo* details) {
    std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> words{};
    onig_error_code_to_str(words.data(), status, details);
    return reinterpret_cast<const char*>(words.data());
  }

  SG_DETAIL_OUTLINE void compile(const Settings& owner, std::string_view source) {
    [[maybe_unused]] static const int ready = [] {
      OnigEncoding utf8 = ONIG_ENCODING_UTF8;
      return onig_initialize(&utf8, 1);
    }();
    if (source.size() > 10'000) owner.fail("has over 10,000 bytes");
    literal_ = source;
    const auto* start = reinterpret_cast<const OnigUChar*>(source.data());
    OnigRegex regex = nullptr;
    OnigErrorInfo details{};
    const int status = onig_new(&regex, start, start + source.size(), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                                ONIG_SYNTAX_ONIGURUMA, &details);
    if (status != ONIG_NORMAL) owner.fail("is not a regular expression: ", message(status, &details));
    regex_.reset(regex, &onig_free);
  }

  std::string literal_;  // or the source of the expression
  std::shared_ptr<OnigRegexType> regex_;
};

}  // namespace samegrad::detail::tokens
