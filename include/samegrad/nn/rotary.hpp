// The angles of rotary position embeddings, with the scalings by which models reach past their trained length.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <vector>

#include "samegrad/nn/module.hpp"
#include "samegrad/ops/reduce_extremes.hpp"
#include "samegrad/ops/rope.hpp"

namespace samegrad {
namespace nn {

enum class RopeScaling : std::uint8_t { none, linear, dynamic, llama3, yarn };

/// The names are those of transformers' `rope_parameters`.
struct RotaryOptions {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  /// For `dynamic`, `llama3` and `yarn`.
  std::int64_t original_max_position_embeddings = 0;
  double low_freq_factor = 1;  ///< for `llama3`, as is the next
  double high_freq_factor = 4;
  double beta_fast = 32;  ///< for `yarn`, as are the next three
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor = std::nullopt;
};

}  // namespace nn

namespace detail {

/// `length` matters only to `dynamic`.
SG_DETAIL_UNFUSED_KERNEL inline std::vector<float> rotary_frequencies(Index width, const nn::RotaryOptions& o,
                                                                      Index length) {
  using nn::RopeScaling;
  const auto size = static_cast<double>(width);
  const auto trained = static_cast<double>(o.original_max_position_embeddings);
  constexpr double turn = 2 * std::numbers::pi;
  double theta = o.theta;
  if (o.scaling == RopeScaling::dynamic && static_cast<double>(length) > trained) {
    theta *= math::pow(o.factor * static_cast<double>(length) / trained - (o.factor - 1), size / (size - 2));
  }
  const auto place_with = [&](double turns) {
    return size * math::log(trained / (turns * turn)) / (2 * math::log(theta));
  };
  std::vector<float> frequencies;
  for (Index i = 0; i < width / 2; ++i) {
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(width);
    const double plain = 1 / static_cast<float>(math::pow(theta, static_cast<double>(exponent)));
    double kept = o.scaling == RopeScaling::linear ? 0 : 1;  // the share that is not slowed by `factor`
    if (o.scaling == RopeScaling::llama3) {
      kept = (trained * plain / turn - o.low_freq_factor) / (o.high_freq_factor - o.low_freq_factor);
    } else if (o.scaling == RopeScaling::yarn) {
      const double low = std::max(o.truncate ? std::floor(place_with(o.beta_fast)) : place_with(o.beta_fast), 0.0);
      const double high = std::min(o.truncate ? std::ceil(place_with(o.beta_slow)) : place_with(o.beta_slow), size - 1);
      kept = 1 - (static_cast<double>(i) - low) / (high == low ? 0.001 : high - low);
    }
    kept = std::clamp(kept, 0.0, 1.0);
    frequencies.push_back(static_cast<float>(plain * kept + plain / o.factor * (1 - kept)));
  }
  return frequencies;
}

inline const nn::RotaryOptions& checked_rotary(Index width, const nn::RotaryOptions& o) {
  constexpr const char* op = "RotaryEmbedding";
  if (width < 2 || width % 2 != 0) fail(op, "the width of a head must be even and positive, got ", width);
  if (!(o.theta > 1 && o.factor > 0 && o.beta_fast > 0 && o.beta_slow > 0 && o.high_freq_factor >= o.low_freq_factor)) {
    fail(op, "theta must be above 1, factor and the betas positive, and high_freq_factor not below low_freq_factor");
  }
  if (o.scaling > nn::RopeScaling::linear && o.original_max_position_embeddings < 1) {
    fail(op, "this scaling needs original_max_position_embeddings");
  }
  return o;
}

}  // namespace detail

namespace nn {

/// Maps positions [batch, length] to the table [batch, length, head_dim] that `rope` takes. It has no state to save.
template <class P, class D>
struct RotaryEmbedding final {
  using Table = Tensor<detail::Wide<Compute<P>>, D>;

  std::int64_t head_dim;
  RotaryOptions options;
  std::vector<float> frequencies;
  SG_MODULE(head_dim, options, frequencies)

  explicit RotaryEmbedding(std::int64_t width, const RotaryOptions& chosen = {})
      : head_dim(width),
        options(detail::checked_rotary(width, chosen)),
        frequencies(detail::rotary_frequencies(width, chosen, 0)) {}

  /// `dynamic` goes by the largest of all the positions.
  Table forward(const Tensor<std::int64_t, D>& positions) const {
    using W = typename Table::value_type;
    const bool grows = options.scaling == RopeScaling::dynamic && positions.numel() > 0;
    const std::vector<float> speeds =
        grows ? detail::rotary_frequencies(head_dim, options, amax(positions).item() + 1) : frequencies;
    const bool sharpens = options.scaling == RopeScaling::yarn && options.factor > 1;
    const double factor = options.attention_factor.value_or(sharpens ? 1 + detail::math::log(options.factor) / 10 : 1);
    const detail::Array& all = array_of(positions);
    Shape shape = all.shape;
    shape.push_back(head_dim);
    const auto kernel = [&](const detail::Shard& s) {
      const detail::Array own = detail::dense(s.in(0));
      const detail::Array copy =
          detail::upload(detail::scratch_kind<float, D>, s.device, {head_dim / 2}, speeds.data());
      for_each(
          detail::Exec<D>{s.device}, own.numel() * head_dim / 2,
          detail::RotaryTable<W>{head_dim / 2, factor, own.data<std::int64_t>(), copy.data<float>(), s.out().data<W>()},
          64);
    };
    return detail::wrap<W, D>(detail::over_rows("RotaryEmbedding", {detail::rows(all, all.axis)},
                                                detail::new_rows(detail::kind_of<W, D>, shape, all.axis), kernel));
  }
};

}  // namespace nn
}  // namespace samegrad
