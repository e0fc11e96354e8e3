// Layers that compute nothing.
#pragma once

#include <cstdint>
#include <string>

#include "samegrad/nn/module.hpp"
#include "samegrad/ops/arguments.hpp"

namespace samegrad::nn {

/// Returns its input.
template <class P, class D>
struct Identity final {
  SG_MODULE()

  Activation<P, D> forward(const Activation<P, D>& x) const { return x; }
};

/// Merges the dimensions from `start_dim` to `end_dim`: by default, all but the batch.
template <class P, class D>
struct Flatten final {
  std::int64_t start_dim = 1;
  std::int64_t end_dim = -1;
  SG_MODULE(start_dim, end_dim)

  Flatten() = default;
  explicit Flatten(detail::Count start, detail::Count end = -1) : start_dim(start.value), end_dim(end.value) {}

  Activation<P, D> forward(const Activation<P, D>& x) const { return x.flatten(start_dim, end_dim); }
  std::string extra_repr() const { return detail::text(start_dim, ", ", end_dim); }
};

/// Splits dimension `dim` into `unflattened_size`, in which one extent may be -1.
template <class P, class D>
struct Unflatten final {
  std::int64_t dim;
  Shape unflattened_size;
  SG_MODULE(dim, unflattened_size)

  Unflatten(detail::Count along, const Shape& sizes) : dim(along.value), unflattened_size(sizes) {}

  Activation<P, D> forward(const Activation<P, D>& x) const {
    Shape shape = x.shape();
    int position = detail::wrap_dim("Unflatten", dim, shape);
    shape.erase(position);
    for (const std::int64_t size : unflattened_size) shape.insert(position++, size);
    return x.reshape(shape);
  }
  std::string extra_repr() const { return detail::text(dim, ", ", unflattened_size); }
};

}  // namespace samegrad::nn
