// What a dataset is, and the two that are made from other things: tensors, and another dataset.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "samegrad/io/conversions.hpp"

namespace samegrad {
namespace detail {

/// `Batched<T>::type` is what a batch of samples of type `T` is. It is absent if `T` cannot be a sample.
template <class T>
struct Batched {};

template <class T>
struct Batched<Tensor<T, Cpu>> {
  using type = Tensor<T, Cpu>;
};

template <class T>
requires Floating<T> || std::integral<T>
struct Batched<T> {
  using type = Tensor<std::conditional_t<Integer<T>, std::int64_t, T>, Cpu>;
};

template <class T>
using BatchOf = typename Batched<std::remove_cvref_t<T>>::type;

template <class T>
concept Field = TensorLike<BatchOf<T>>;

template <Field... T>
struct Batched<std::tuple<T...>> {
  using type = std::tuple<BatchOf<T>...>;
};

template <Field First, Field Second>
struct Batched<std::pair<First, Second>> {
  using type = std::pair<BatchOf<First>, BatchOf<Second>>;
};

template <class T>
concept TupleLike = requires {
  std::tuple_size<std::remove_cvref_t<T>>::value;
};

/// An expression as its tensor, and anything else as it is.
template <class X>
auto as_field(X&& value) {
  if constexpr (TensorLike<X>) {
    return evaluated(value);
  } else {
    return std::forward<X>(value);
  }
}

/// A number on which ranks that hold the same dataset agree, or 0 for a dataset that offers none.
template <class Source>
std::uint64_t name_of_dataset([[maybe_unused]] const Source& dataset) {
  if constexpr (requires { dataset.samegrad_name(); }) {
    return dataset.samegrad_name();
  } else {
    return 0;
  }
}

/// Adds a few of the rows of `a`.
SG_DETAIL_OUTLINE inline void add_some_rows(Fingerprint& name, const Array& a) {
  constexpr Index most = 16;
  const Index step = std::max<Index>(a.shape[0] / most, 1);
  const HostArray rows = to_host("TensorDataset", sliced(a, 0, 0, a.shape[0] / step, step));
  name.add(a.shape).add(std::uint64_t{digest_of({rows.data, rows.shape.numel(), rows.dtype})});
}

inline void check_sample_index(const char* op, Index index, Index size) {
  if (index < 0 || index >= size) fail(op, "sample ", index, " is out of range: there are ", size);
}

}  // namespace detail

namespace data {

/// Samples by number. A sample is a `Cpu` tensor, a number, or a pair or tuple of those. A loader with workers calls
/// `get` from several threads at once.
template <class T>
concept Dataset = requires(const T& dataset, std::int64_t index) {
  { dataset.size() } -> std::integral;
  typename detail::BatchOf<decltype(dataset.get(index))>;
};

/// Sample i is row i of each tensor. The tensors are shared, not copied.
template <Element First, Element... Rest>
class TensorDataset {
 public:
  using Sample = std::tuple<Tensor<First, Cpu>, Tensor<Rest, Cpu>...>;

  /// Throws unless all have the same number of rows, and none requires a gradient.
  explicit TensorDataset(Tensor<First, Cpu> first, Tensor<Rest, Cpu>... rest) : tensors_(first, rest...) {
    check(first);
    (check(rest), ...);
  }

  std::int64_t size() const { return std::get<0>(tensors_).size(0); }
  Sample get(std::int64_t index) const {
    detail::check_sample_index("TensorDataset", index, size());
    return std::apply([&](const auto&... tensor) { return Sample(tensor.select(0, index)...); }, tensors_);
  }
  const Sample& tensors() const& { return tensors_; }
  const Sample tensors() const&& { return tensors_; }

  std::uint64_t samegrad_name() const {
    detail::Fingerprint name;
    std::apply([&](const auto&... tensor) { (detail::add_some_rows(name, array_of(tensor)), ...); }, tensors_);
    return name.value();
  }

 private:
  template <class T>
  void check(const Tensor<T, Cpu>& tensor) const {
    if (tensor.shape().empty() || tensor.size(0) != size()) {
      detail::fail("TensorDataset", "the tensors must have the same number of rows, got the shapes ",
                   std::get<0>(tensors_).shape(), " and ", tensor.shape());
    }
    if (tensor.requires_grad()) detail::fail("TensorDataset", "no gradient flows through a batch; detach the tensor");
  }

  Sample tensors_;
};

template <TensorLike... X>
TensorDataset(const X&...) -> TensorDataset<detail::ElementOf<X>...>;

/// What `transform` returns.
template <Dataset Source, class Function>
class Transformed {
 public:
  Transformed(Source source, Function function) : source_(std::move(source)), function_(std::move(function)) {}

  auto size() const { return source_.size(); }
  auto get(std::int64_t index) const {
    const auto apply = [&](const auto& first, const auto&... rest) {
      return std::tuple(detail::as_field(function_(first)), rest...);
    };
    if constexpr (detail::TupleLike<decltype(source_.get(index))>) {
      return std::apply(apply, source_.get(index));
    } else {
      return std::get<0>(apply(source_.get(index)));
    }
  }
  const Source& source() const { return source_; }
  std::uint64_t samegrad_name() const { return detail::name_of_dataset(source_); }

 private:
  Source source_;
  Function function_;
};

/// The dataset with `function` applied to the first field of each sample, as the sample is read.
template <Dataset Source, class Function>
Transformed<Source, Function> transform(Source source, Function function) {
  return {std::move(source), std::move(function)};
}

}  // namespace data
}  // namespace samegrad
