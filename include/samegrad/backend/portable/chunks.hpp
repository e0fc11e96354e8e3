// Sums down the columns of a dense matrix, in two steps: chunks of rows in the compute type, then the chunks in double.
#pragma once

#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// A matrix cut into chunks of rows, short enough to add in float.
struct Chunks {
  static constexpr Index height = 128;
  static constexpr Index band = 32;  ///< columns that one task takes in the second step

  Index rows;
  Index columns;

  SG_HOST_DEVICE Index count() const { return (rows + height - 1) / height; }
  SG_HOST_DEVICE Index bands() const { return (columns + band - 1) / band; }
  SG_HOST_DEVICE Index rows_in(Index chunk) const { return lesser(height, rows - chunk * height); }
  SG_HOST_DEVICE Index start_of(Index chunk) const { return chunk * height * columns; }
};

/// Adds `count` rows of `partial`, which lie `pitch` apart, in double. Its own rows are bands of columns.
template <class W, class Out>
struct AddChunks {
  using Compute = double;

  Index count;
  Index columns;
  Index pitch;
  const W* partial;
  Out* total;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index b, Team team) const {
    for (auto c = team.across(lesser(Chunks::band, columns - b * Chunks::band)); c.more(); c.next()) {
      auto sum = spread(team, 0);
      for (Index chunk = 0; chunk < count; ++chunk) sum += c.load(partial + chunk * pitch + b * Chunks::band);
      c.store(total + b * Chunks::band, sum);
    }
  }
};

}  // namespace samegrad::detail
