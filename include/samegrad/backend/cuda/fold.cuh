// Combines a value from each of several threads, in an order that only their number decides.
#pragma once

#include <cub/warp/warp_reduce.cuh>

#include "samegrad/backend/cuda/launch.cuh"

namespace samegrad::detail::cuda {

/// Folds `value` over each team of `lanes` consecutive threads, a power of two. The team's first thread gets the
/// result, and so do the others if a team is more than a warp. Whole warps must call this, and in that case the block.
template <class T, class Combine>
__device__ T fold_team(T value, unsigned lanes, Combine combine) {
  using Warp = cub::WarpReduce<T>;
  __shared__ typename Warp::TempStorage scratch[block_threads / warp_threads];
  __shared__ T totals[block_threads / warp_threads];
  const unsigned warp = threadIdx.x / warp_threads;
  const bool leads = (threadIdx.x % warp_threads & (lanes - 1)) == 0;
  value = Warp(scratch[warp]).HeadSegmentedReduce(value, leads, combine);
  if (lanes <= warp_threads) return value;

  if (leads) totals[warp] = value;
  __syncthreads();
  const unsigned warps = lanes / warp_threads;
  const unsigned first = warp & ~(warps - 1);
  value = totals[first];
  for (unsigned w = 1; w < warps; ++w) value = combine(value, totals[first + w]);
  __syncthreads();  // the next call overwrites `totals`
  return value;
}

/// `source.combine` as a function object.
template <class Source>
struct CombineBy {
  const Source& source;

  template <class T>
  __device__ T operator()(T a, T b) const {
    return source.combine(a, b);
  }
};

}  // namespace samegrad::detail::cuda
