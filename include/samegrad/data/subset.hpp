// Parts of a dataset: chosen samples, or a random division.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "samegrad/data/dataset.hpp"
#include "samegrad/data/shuffle.hpp"

namespace samegrad {
namespace detail {

/// Fractions are rounded down, and the samples left over go one each to the first parts.
inline std::vector<Index> split_lengths(Index samples, const std::vector<double>& lengths) {
  constexpr const char* op = "random_split";
  const double total = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  const bool fractions = std::abs(total - 1) <= 1e-9;
  if (lengths.empty() || (!fractions && total != static_cast<double>(samples))) {
    fail(op, "the lengths must add up to 1 or to the ", samples, " samples, got ", total);
  }
  std::vector<Index> counts;
  for (const double length : lengths) {
    if (length < 0 || (!fractions && length != std::floor(length))) {
      fail(op, "a length must be a fraction or a whole number, and not negative, got ", length);
    }
    counts.push_back(static_cast<Index>(fractions ? length * static_cast<double>(samples) : length));
  }
  const Index spare = samples - std::accumulate(counts.begin(), counts.end(), Index{0});
  for (Index i = 0; i < spare; ++i) ++counts[static_cast<std::size_t>(i) % counts.size()];
  return counts;
}

}  // namespace detail

namespace data {

/// Sample i is sample `indices[i]` of the dataset. Copies share the dataset.
template <Dataset Source>
class Subset {
 public:
  /// Both throw if an index is out of range.
  Subset(Source dataset, std::vector<std::int64_t> indices)
      : Subset(std::make_shared<const Source>(std::move(dataset)), std::move(indices)) {}
  Subset(std::shared_ptr<const Source> dataset, std::vector<std::int64_t> indices)
      : dataset_(std::move(dataset)), indices_(std::move(indices)) {
    for (const std::int64_t index : indices_) {
      detail::check_sample_index("Subset", index, static_cast<std::int64_t>(dataset_->size()));
    }
  }

  std::int64_t size() const { return std::ssize(indices_); }
  auto get(std::int64_t index) const {
    detail::check_sample_index("Subset", index, size());
    return dataset_->get(indices_[static_cast<std::size_t>(index)]);
  }

  const Source& dataset() const { return *dataset_; }
  const std::vector<std::int64_t>& indices() const { return indices_; }
  std::uint64_t samegrad_name() const {
    const std::uint64_t chosen = detail::digest_of({indices_.data(), size(), Dtype::int64});
    return detail::Fingerprint().add(detail::name_of_dataset(*dataset_)).add(chosen).value();
  }

 private:
  std::shared_ptr<const Source> dataset_;
  std::vector<std::int64_t> indices_;
};

/// Deals each sample to one part, at random. `lengths` are counts that add up to the dataset's size, or fractions that
/// add up to 1.
template <Dataset Source, detail::Number Length = double>
std::vector<Subset<Source>> random_split(Source dataset, const std::vector<Length>& lengths) {
  const auto shared = std::make_shared<const Source>(std::move(dataset));
  const auto samples = static_cast<std::int64_t>(shared->size());
  const std::vector<std::int64_t> counts = detail::split_lengths(samples, {lengths.begin(), lengths.end()});
  const detail::RandomKey key = detail::Generator::current()->take();
  std::vector<Subset<Source>> parts;
  std::int64_t position = 0;
  for (const std::int64_t count : counts) {
    std::vector<std::int64_t> indices(static_cast<std::size_t>(count));
    for (std::int64_t& index : indices) index = detail::shuffled(key, samples, position++);
    parts.emplace_back(shared, std::move(indices));
  }
  return parts;
}

template <Dataset Source, detail::Number Length>
std::vector<Subset<Source>> random_split(Source dataset, std::initializer_list<Length> lengths) {
  return random_split(std::move(dataset), std::vector<Length>(lengths));
}

}  // namespace data
}  // namespace samegrad
