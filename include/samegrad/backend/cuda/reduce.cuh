// `reduce` (see `core/elementwise.hpp`) on a GPU.
//
// A team of threads folds each result. When results are few and long, several teams take a part each and a second
// launch folds the parts. The cuts follow from the shape and strides alone, never from the model of GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "samegrad/backend/cuda/fold.cuh"
#include "samegrad/backend/cuda/memory.cuh"
#include "samegrad/backend/cuda/walk.cuh"
#include "samegrad/core/elementwise.hpp"
#include "samegrad/core/reducers.hpp"

namespace samegrad::detail {
namespace cuda {

/// The dimensions, coalesced, with the kept ones first.
struct ReductionShape {
  Shape shape;
  Index results = 1;
  Index length = 1;          ///< the elements behind each result
  bool interleaved = false;  ///< neighbours in memory belong to different results

  /// Packets must not cross from one result to the next.
  int row_rank() const { return length > 1 ? shape.rank() - 1 : shape.rank(); }
};

SG_DETAIL_OUTLINE inline ReductionShape arrange_reduction(const Shape& shape, unsigned dims, bool logical_order,
                                                          std::span<Strided> operands) {
  const auto is_reduced = [&](Index d) { return ((dims >> d) & 1U) != 0; };
  const Shape memory = leading_order(shape, operands.subspan(1));
  ReductionShape out;
  for (const Index d : memory) {
    if (shape[d] > 1) out.interleaved = !is_reduced(d);
    (is_reduced(d) ? out.length : out.results) *= shape[d];
  }
  Shape order;
  for (const Index d : order_of(shape, operands[0].strides)) {
    if (!is_reduced(d)) order.push_back(d);
  }
  for (const Index d : logical_order ? row_major(shape.rank()) : memory) {
    if (is_reduced(d)) order.push_back(d);
  }
  // The output steps along kept dimensions only, which stops the two kinds from merging.
  out.shape = coalesce(shape, order, operands);
  return out;
}

struct Teams {
  Index results;
  Index steps;  ///< what a result folds: packets, or parts
  Index parts;
  unsigned lanes;
  bool interleaved;

  Index blocks() const { return ceil_div(results, block_threads / lanes) * parts; }
};

SG_DETAIL_OUTLINE inline Teams form_teams(Index results, Index steps, bool interleaved, bool may_split) {
  const auto power_of_two = [](Index wanted, unsigned most) {
    return std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(wanted, 1, most)));
  };
  // Interleaved results sit side by side in a warp, so that its loads are adjacent.
  const unsigned abreast = interleaved ? power_of_two(results, warp_threads) : 1;
  Teams teams{results, steps, 1, power_of_two(steps / 2, block_threads / abreast), interleaved};
  constexpr Index enough_blocks = 2048;  // twice what today's largest GPUs hold at once
  if (may_split) teams.parts = std::max<Index>(std::min(steps / (8 * teams.lanes), enough_blocks / teams.blocks()), 1);
  return teams;
}

/// The functor's values.
template <class R, class F>
struct ElementSource {
  using Accumulator = typename R::Accumulator;
  static constexpr int width = packet_width<typename F::Inputs>;

  F functor;
  Walk<F::Inputs::size, width> walk;
  Index length;

  __device__ Accumulator fold(Accumulator total, Index result, Index packet) const {
    const auto place = walk.locate(packet);
    Values<typename F::Compute, width, typename F::Inputs> in;
    in.load(place.runs, place.count);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      typename F::Compute value[1];
      functor(in.at[i], value);
      if (i < place.count) total = R::combine(total, R::lift(value[0], place.position - result * length + i));
    }
    return total;
  }
};

/// The parts that an earlier launch left.
template <class R>
struct PartSource {
  using Accumulator = typename R::Accumulator;

  const Accumulator* parts;

  __device__ Accumulator fold(Accumulator total, Index /*result*/, Index part) const {
    return R::combine(total, parts[part]);
  }
};

template <class R, class Source>
struct ReduceKernel {
  using Accumulator = typename R::Accumulator;

  R reducer;
  Source source;
  Teams teams;
  Accumulator* parts;  ///< null if there is one part
  typename R::Result* output;

  __device__ void operator()() const {
    const unsigned lanes = teams.lanes;
    const unsigned abreast = block_threads / lanes;
    const unsigned part = blockIdx.x % static_cast<unsigned>(teams.parts);
    const Index first = Index{blockIdx.x / static_cast<unsigned>(teams.parts)} * abreast;
    const unsigned team = teams.interleaved ? threadIdx.x % abreast : threadIdx.x / lanes;
    const unsigned lane = teams.interleaved ? threadIdx.x / abreast : threadIdx.x % lanes;

    Accumulator total = R::identity();
    if (const Index result = first + team; result < teams.results) {
#pragma unroll 1
      for (Index step = Index{part} * lanes + lane; step < teams.steps; step += teams.parts * lanes) {
        total = source.fold(total, result, result * teams.steps + step);
      }
    }
    if (teams.interleaved) {
      __shared__ Accumulator by_team[block_threads];
      by_team[team * lanes + lane] = total;
      __syncthreads();
      total = by_team[threadIdx.x];
    }
    total = fold_team(total, lanes, CombineBy<R>{reducer});

    const Index result = first + threadIdx.x / lanes;
    if (threadIdx.x % lanes != 0 || result >= teams.results) return;
    if (parts == nullptr) {
      output[result] = reducer.finish(total);
    } else {
      parts[result * teams.parts + part] = total;
    }
  }
};

template <class R>
SG_DETAIL_OUTLINE void fold_parts(int device, const R& reducer, const Teams& first,
                                  const typename R::Accumulator* parts, typename R::Result* output) {
  const Teams teams = form_teams(first.results, first.parts, false, false);
  launch(device, teams.blocks(), ReduceKernel<R, PartSource<R>>{reducer, {parts}, teams, nullptr, output});
}

}  // namespace cuda

template <class R, class F>
SG_DETAIL_OUTLINE void reduce(Exec<Cuda> on, const R& reducer, const F& functor, const Shape& shape, unsigned dims,
                              std::span<Strided> operands) {
  using Source = cuda::ElementSource<R, F>;
  auto* output = static_cast<typename R::Result*>(operands[0].data);
  const cuda::ReductionShape whole = cuda::arrange_reduction(shape, dims, R::uses_position, operands);
  if (whole.results == 0) return;
  const Source source{functor, {whole.shape, whole.row_rank(), operands.subspan(1)}, whole.length};
  const cuda::Rows& rows = source.walk.rows();
  const cuda::Teams teams =
      cuda::form_teams(whole.results, whole.length / rows.columns * rows.packets, whole.interleaved, true);
  const cuda::Scratch<typename R::Accumulator> parts(on.device, teams.parts > 1 ? teams.results * teams.parts : 0);
  cuda::launch(on.device, teams.blocks(), cuda::ReduceKernel<R, Source>{reducer, source, teams, parts.data(), output});
  if (teams.parts > 1) cuda::fold_parts(on.device, reducer, teams, parts.data(), output);
}

}  // namespace samegrad::detail
