// Batches of token sequences that differ in length.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "samegrad/data/dataset.hpp"
#include "samegrad/tensor/factories.hpp"

namespace samegrad::data {

/// A dataset of the elements of a vector.
template <class Sample>
class ListDataset {
 public:
  explicit ListDataset(std::vector<Sample> samples) : samples_(std::move(samples)) {}

  std::int64_t size() const { return std::ssize(samples_); }
  const Sample& get(std::int64_t index) const {
    detail::check_sample_index("ListDataset", index, size());
    return samples_[static_cast<std::size_t>(index)];
  }

 private:
  std::vector<Sample> samples_;
};

/// A `collate_fn` for samples that have the vectors `input_ids` and `labels`. It joins them with no padding, and gives
/// the tokens, their labels and their positions, each as [tokens].
struct PackSequences {
  template <class Sample>
  std::size_t rows(const Sample& sample) const {
    return sample.input_ids.size();
  }

  template <class Sample>
  auto operator()(const std::vector<Sample>& samples) const {
    std::vector<std::int64_t> tokens;
    std::vector<std::int64_t> labels;
    std::vector<std::int64_t> positions;
    for (const Sample& sample : samples) {
      if (sample.labels.size() != rows(sample)) {
        detail::fail("PackSequences", "a sample has ", rows(sample), " tokens and ", sample.labels.size(), " labels");
      }
      tokens.insert(tokens.end(), sample.input_ids.begin(), sample.input_ids.end());
      labels.insert(labels.end(), sample.labels.begin(), sample.labels.end());
      for (std::int64_t i = 0; i < std::ssize(sample.labels); ++i) positions.push_back(i);
    }
    return std::tuple{tensor<std::int64_t>(tokens), tensor<std::int64_t>(labels), tensor<std::int64_t>(positions)};
  }
};

/// The sequences as [count, longest], filled out on the right with `pad`, and the attention mask that is 0 there.
template <Device D = Cpu>
std::pair<Tensor<std::int64_t, D>, Tensor<std::int64_t, D>> pad_sequences(
    const std::vector<std::vector<std::int64_t>>& sequences, std::int64_t pad, D device = {}) {
  std::size_t longest = 0;
  for (const auto& sequence : sequences) longest = std::max(longest, sequence.size());
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> mask;
  for (const auto& sequence : sequences) {
    const std::size_t end = tokens.size() + longest;
    tokens.insert(tokens.end(), sequence.begin(), sequence.end());
    mask.resize(tokens.size(), 1);
    tokens.resize(end, pad);
    mask.resize(end, 0);
  }
  const Shape shape{std::ssize(sequences), static_cast<std::int64_t>(longest)};
  return {tensor<std::int64_t>(tokens, device).reshape(shape), tensor<std::int64_t>(mask, device).reshape(shape)};
}

}  // namespace samegrad::data
