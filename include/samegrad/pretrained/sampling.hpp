// Chooses the next token from its logits, on the host and in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "samegrad/backend/portable/math.hpp"
#include "samegrad/core/random.hpp"

namespace samegrad {
namespace models {

/// The steps apply in transformers' order: the penalty, the temperature, `top_k`, then `top_p`.
struct GenerateOptions {
  std::int64_t max_new_tokens = 20;
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// Samples among so many of the likeliest tokens, or with 0 among all.
  std::int64_t top_k = 0;
  /// Samples among the fewest likeliest tokens that have this much probability.
  double top_p = 1;
  /// Divides the positive logit of a token that the row already has, and multiplies a negative one.
  double repetition_penalty = 1;
  /// A row ends with the first of these that it writes. By default, the model's `eos_token_id`.
  std::optional<std::vector<std::int64_t>> stop_tokens = std::nullopt;
  /// Hears of each new token, and ends its row by returning false.
  std::function<bool(std::int64_t row, std::int64_t token)> on_token = {};
};

}  // namespace models

namespace detail {

inline void check_generate_options(const models::GenerateOptions& o) {
  constexpr const char* op = "generate";
  if (o.max_new_tokens < 0) fail(op, "max_new_tokens cannot be negative, got ", o.max_new_tokens);
  if (!(o.temperature >= 0) || std::isinf(o.temperature))
    fail(op, "temperature must be finite and not negative, got ", o.temperature);
  if (o.top_k < 0) fail(op, "top_k cannot be negative, got ", o.top_k);
  if (!(o.top_p > 0 && o.top_p <= 1)) fail(op, "top_p must be above 0 and at most 1, got ", o.top_p);
  if (!(o.repetition_penalty > 0)) fail(op, "repetition_penalty must be positive, got ", o.repetition_penalty);
  if (o.temperature == 0 && (o.top_k > 1 || o.top_p < 1)) fail(op, "top_k and top_p need a temperature above 0");
}

/// `chance` is uniform in [0, 1), and `seen` are tokens of the vocabulary.
template <class T>
SG_DETAIL_UNFUSED_KERNEL std::int64_t choose_token(std::span<const T> logits, std::span<const std::int64_t> seen,
                                                   const models::GenerateOptions& o, double chance) {
  std::vector<double> scores(logits.begin(), logits.end());
  for (const std::int64_t token : o.repetition_penalty != 1 ? seen : seen.first(0)) {
    const double logit = logits[static_cast<std::size_t>(token)];
    scores[static_cast<std::size_t>(token)] = logit < 0 ? logit * o.repetition_penalty : logit / o.repetition_penalty;
  }
  const auto best = std::max_element(scores.begin(), scores.end());
  if (!std::isfinite(*best) ||
      std::any_of(scores.begin(), scores.end(), [](double score) { return std::isnan(score); })) {
    fail("generate", "the logits are not finite");
  }
  if (o.temperature == 0) return best - scores.begin();

  double least = *best - 50 * o.temperature;  // what lies below is lost in rounding
  if (o.top_k > 0 && o.top_k < std::ssize(scores)) {
    std::vector<double> ranked = scores;
    std::nth_element(ranked.begin(), ranked.begin() + o.top_k - 1, ranked.end(), std::greater{});
    least = std::max(least, ranked[static_cast<std::size_t>(o.top_k - 1)]);
  }
  std::vector<std::pair<double, std::int64_t>> kept;
  double total = 0;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (scores[i] >= least) total += kept.emplace_back(math::exp((scores[i] - *best) / o.temperature), i).first;
  }
  if (o.top_p < 1) {
    // Tokens this unlikely cannot be among those kept, and need no sorting.
    const double negligible = total * (1 - o.top_p) / static_cast<double>(kept.size());
    std::erase_if(kept, [&](const auto& token) { return token.first < std::min(negligible, 1.0); });
    std::sort(kept.begin(), kept.end(), std::greater{});
    double mass = 0;
    std::size_t count = 0;
    while (count < kept.size() && mass < o.top_p * total) mass += kept[count++].first;
    kept.resize(count);
    total = mass;
  }
  double left = chance * total;
  for (const auto& [weight, token] : kept) {
    if ((left -= weight) < 0) return token;
  }
  return kept.back().second;
}

}  // namespace detail
}  // namespace samegrad
