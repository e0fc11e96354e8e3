// Finds the operands of an elementwise kernel from the number of a packet. Packets run along the last dimension.
#pragma once

#include <span>

#include "samegrad/backend/cuda/packet.cuh"

namespace samegrad::detail::cuda {

/// A shape as rows of packets.
struct Rows {
  int rank = 0;  ///< of the dimensions that number the rows
  Index extents[max_rank]{};
  Index columns = 1;
  Index packets = 1;  ///< in a row
};

struct RowStrides {
  void* data = nullptr;
  Index along = 0;
  Index across[max_rank]{};
};

/// The first `rank` dimensions number the rows. If that is all of them, each row is one element.
SG_DETAIL_OUTLINE inline Rows cut_into_rows(const Shape& shape, int rank, int width, std::span<const Strided> operands,
                                            RowStrides* strides) {
  Rows rows{.rank = rank, .columns = rank < shape.rank() ? shape[rank] : 1};
  rows.packets = ceil_div(rows.columns, width);
  std::copy_n(shape.begin(), rank, rows.extents);
  for (const Strided& operand : operands) {
    *strides = {operand.data, rank < shape.rank() ? operand.strides[rank] : 0};
    std::copy_n(operand.strides.begin(), rank, strides++->across);
  }
  return rows;
}

template <int operands, int width>
class Walk {
 public:
  struct Place {
    Run runs[operands];
    Index position;  ///< of the packet's first element, row-major
    int count;
  };

  Walk(const Shape& shape, int rank, std::span<const Strided> strided) {
    rows_ = cut_into_rows(shape, rank, width, strided, strides_);
  }

  const Rows& rows() const { return rows_; }

  __device__ SG_DETAIL_INLINE Place locate(Index packet) const {
    Index row = rows_.rank == 0 ? 0 : quotient(packet, rows_.packets);
    const Index column = (packet - row * rows_.packets) * width;
    const Index left = rows_.columns - column;
    Place place{{}, row * rows_.columns + column, left < width ? static_cast<int>(left) : width};
#pragma unroll
    for (int k = 0; k < operands; ++k) {
      place.runs[k] = {strides_[k].data, column * strides_[k].along, strides_[k].along};
    }
#pragma unroll 1
    for (int d = rows_.rank - 1; d >= 0; --d) {
      const Index rest = d == 0 ? 0 : quotient(row, rows_.extents[d]);
      const Index index = row - rest * rows_.extents[d];
#pragma unroll
      for (int k = 0; k < operands; ++k) place.runs[k].offset += index * strides_[k].across[d];
      row = rest;
    }
    return place;
  }

 private:
  // A GPU divides in software, and has less to do for unsigned numbers.
  __device__ static Index quotient(Index a, Index b) {
    return static_cast<Index>(static_cast<std::uint64_t>(a) / static_cast<std::uint64_t>(b));
  }

  Rows rows_;
  RowStrides strides_[operands];
};

}  // namespace samegrad::detail::cuda
