// Products of fixed rank, and the directions of vectors. All are made of other operations.
#pragma once

#include <cstdint>

#include "samegrad/ops/linear.hpp"
#include "samegrad/ops/reduce_statistics.hpp"

namespace samegrad {
namespace detail {

inline void check_ranks(const char* op, const Shape& a, const Shape& b, int rank) {
  if (a.rank() != rank || b.rank() != rank) fail(op, "both tensors must be ", rank, "-d, got ", a, " and ", b);
}

}  // namespace detail

/// `matmul` of two vectors, two matrices, or two batches of as many matrices. Other shapes throw.
template <TensorLike A, TensorLike B>
detail::TensorOf<A> dot(const A& a, const B& b) {
  detail::check_ranks("dot", a.shape(), b.shape(), 1);
  return matmul(a, b);
}
template <TensorLike A, TensorLike B>
detail::TensorOf<A> mm(const A& a, const B& b) {
  detail::check_ranks("mm", a.shape(), b.shape(), 2);
  return matmul(a, b);
}
template <TensorLike A, TensorLike B>
detail::TensorOf<A> bmm(const A& a, const B& b) {
  detail::check_ranks("bmm", a.shape(), b.shape(), 3);
  if (a.size(0) != b.size(0)) detail::fail("bmm", "batch sizes differ: ", a.shape(), " and ", b.shape());
  return matmul(a, b);
}

/// [n, m] from vectors of n and m.
template <TensorLike A, TensorLike B>
detail::TensorOf<A> outer(const A& a, const B& b) {
  detail::check_ranks("outer", a.shape(), b.shape(), 1);
  return a.unsqueeze(1) * b;
}

struct NormalizeOptions {
  double p = 2;
  std::int64_t dim = 1;
  double eps = 1e-12;
};

/// x / max(norm, eps) along `dim`. 16-bit types compute in float.
template <TensorLike X>
detail::TensorOf<X> normalize(const X& x, NormalizeOptions options = {}) {
  const auto wide = detail::widened(x);
  return cast<detail::ElementOf<X>>(wide / clamp_min(norm(wide, options.p, options.dim, true), options.eps));
}

struct CosineSimilarityOptions {
  std::int64_t dim = 1;
  double eps = 1e-8;
};

/// The cosine of the angle between vectors along `dim`, after broadcasting. A norm counts as at least `eps`.
template <TensorLike A, TensorLike B>
detail::TensorOf<A> cosine_similarity(const A& a, const B& b, CosineSimilarityOptions options = {}) {
  if constexpr (detail::require_same_type<A, B>()) {
    const Shape shape = detail::broadcast_shapes("cosine_similarity", a.shape(), b.shape());
    const NormalizeOptions unit{2, options.dim, options.eps};
    const auto first = normalize(detail::widened(a).expand(shape), unit);
    const auto second = normalize(detail::widened(b).expand(shape), unit);
    return cast<detail::ElementOf<A>>(
        detail::expression<detail::fn::bounded_fn>(sum(first * second, options.dim), -1, 1));
  } else {
    return {};
  }
}

}  // namespace samegrad
