// `for_each_row` (see `core/team.hpp`) on a GPU, where a team is a warp or, for long rows, a block.
#pragma once

#include "samegrad/backend/cuda/fold.cuh"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {
namespace cuda {

template <class W>
struct LaneCursor : ScalarCursor<W, 1> {
  unsigned lanes = 1;

  SG_HOST_DEVICE void next() { this->column += lanes; }
};

template <class W>
class ThreadTeam {
 public:
  using Value = W;

  __device__ explicit ThreadTeam(unsigned lanes) : lanes_(lanes), lane_(threadIdx.x & (lanes - 1)) {}

  __device__ LaneCursor<W> across(Index columns) const { return {{lane_, columns}, lanes_}; }
  __device__ bool leads() const { return lane_ == 0; }
  __device__ W sum(W value) const { return share(fold_team(value, lanes_, Plus{})); }
  __device__ W max(W value) const { return share(fold_team(value, lanes_, Larger{})); }

 private:
  struct Plus {
    __device__ W operator()(W a, W b) const { return a + b; }
  };
  struct Larger {
    __device__ W operator()(W a, W b) const { return b > a ? b : a; }
  };

  __device__ static W share(W value) { return cub::ShuffleIndex<warp_threads>(value, 0, ~0U); }

  unsigned lanes_;
  unsigned lane_;
};

template <class F>
struct RowKernel {
  F functor;
  Index rows;
  unsigned lanes;

  __device__ void operator()() const {
    const Index row = lanes == block_threads ? Index{blockIdx.x} : thread_number() / warp_threads;
    if (row < rows) functor(row, ThreadTeam<typename F::Compute>(lanes));
  }
};

}  // namespace cuda

template <class F>
void for_each_row(Exec<Cuda> on, Index rows, const F& functor, Index cost) {
  // The number of rows has no say, so a row has the same bits in any batch.
  const unsigned lanes = cost < 16384 ? cuda::warp_threads : cuda::block_threads;
  cuda::launch(on.device, ceil_div(rows, cuda::block_threads / lanes), cuda::RowKernel<F>{functor, rows, lanes});
}

}  // namespace samegrad::detail
