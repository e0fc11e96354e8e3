// A range of batches over a dataset.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>

#include "samegrad/data/batching.hpp"
#include "samegrad/data/dataset.hpp"
#include "samegrad/io/conversions.hpp"

namespace samegrad {
namespace detail {

template <class Sample>
Fields to_fields(const Sample& sample) {
  const auto to_field = []<class T>(const T& field) {
    if constexpr (TensorLike<T>) {
      return to_host("DataLoader", array_of(field));
    } else {
      return host_scalar(static_cast<typename BatchOf<T>::value_type>(field));
    }
  };
  if constexpr (TupleLike<Sample>) {
    return std::apply([&](const auto&... field) { return Fields{to_field(field)...}; }, sample);
  } else {
    return {to_field(sample)};
  }
}

template <class Batch>
Batch from_fields(const Fields& fields) {
  if constexpr (TupleLike<Batch>) {
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return Batch(to_tensor<typename std::tuple_element_t<i, Batch>::value_type>(fields[i])...);
    }
    (std::make_index_sequence<std::tuple_size_v<Batch>>{});
  } else {
    return to_tensor<typename Batch::value_type>(fields[0]);
  }
}

}  // namespace detail

namespace data {

/// Each loop over a loader is one epoch. A batch has the form of a sample, with each field stacked into a `Cpu` tensor
/// and integers as int64. Its values, random transforms included, depend on neither the workers nor the ranks.
/// An exception from the dataset is thrown by the loop when it reaches that batch.
template <Dataset Source>
class DataLoader {
 public:
  using Batch = detail::BatchOf<decltype(std::declval<const Source&>().get(0))>;

  /// Owns the epoch's workers, which stop when it is destroyed.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Batch& operator*() const { return loader_->batch_.value(); }
    Batch* operator->() const { return &**this; }
    Iterator& operator++() {
      loader_->batch_.reset();
      if (const auto fields = pass_ ? loader_->batching_.next(*pass_) : std::nullopt) {
        loader_->batch_.emplace(detail::from_fields<Batch>(*fields));
      } else {
        pass_.reset();
      }
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return !pass_; }

   private:
    friend DataLoader;
    explicit Iterator(DataLoader& loader) : loader_(&loader), pass_(loader.batching_.begin()) { ++*this; }

    DataLoader* loader_;
    std::unique_ptr<detail::Batching::Pass> pass_;
  };

  /// Each rank gets its consecutive rows of the same whole batch: none, if there are fewer rows than ranks.
  /// A copy of a loader shares the dataset, and has a position of its own.
  explicit DataLoader(Source dataset, const DataLoaderOptions& options = {}, Rank rank = {})
      : dataset_(std::make_shared<const Source>(std::move(dataset))),
        batching_([source = dataset_](std::int64_t index) { return detail::to_fields(source->get(index)); },
                  static_cast<std::int64_t>(dataset_->size()), options, rank) {}

  /// Starts a new epoch, or after `load_state_dict` goes on with the saved one.
  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

  /// The number of batches in a whole epoch, which is the same on every rank.
  std::int64_t size() const { return batching_.size(); }
  const Source& dataset() const { return *dataset_; }

  /// Counts from 0, and goes up as a loop ends.
  std::int64_t epoch() const { return batching_.epoch(); }
  /// Chooses the epoch of the next loop. A position just loaded is kept, if it is in that epoch.
  void set_epoch(std::int64_t epoch) { batching_.set_epoch(epoch); }

  /// The seed, and the position after the batch last handed out.
  StateDict state_dict() const { return batching_.state_dict(); }
  /// The batch size, workers and ranks may differ from those of the saved loader. Throws if the dataset's size does.
  void load_state_dict(const StateDict& state) { batching_.load_state_dict(state); }

 private:
  std::shared_ptr<const Source> dataset_;
  detail::Batching batching_;
  std::optional<Batch> batch_;  // here and not in the iterator, so that `*loader.begin()` does not dangle
};

}  // namespace data
}  // namespace samegrad

/// A resumed epoch has fewer batches than `size()`.
template <class Source>
inline constexpr bool std::ranges::disable_sized_range<samegrad::data::DataLoader<Source>> = true;
