// A stage of `tokenizer.json` is absent, one step, or a sequence of stages.
#pragma once

#include <string>
#include <vector>

#include "samegrad/io/settings.hpp"

namespace samegrad::detail::tokens {

/// `key` is where a sequence lists its members.
SG_DETAIL_OUTLINE inline std::vector<Settings> steps_of(const Settings& stage, const char* key) {
  if (!stage.present()) return {};
  if (stage["type"].as<std::string>() != "Sequence") return {stage};
  std::vector<Settings> steps;
  for (const Settings& item : stage[key].items()) {
    for (const Settings& step : steps_of(item, key)) steps.push_back(step);
    if (steps.size() > 64) stage.fail("has over 64 steps");
  }
  return steps;
}

/// Each step could multiply the length of a text, so a chain of them could exhaust memory.
inline void check_growth(std::size_t before, std::size_t after) {
  if (after > 64 * before + 1024) fail("Tokenizer", "its steps make a text over 64 times as long");
}

}  // namespace samegrad::detail::tokens
