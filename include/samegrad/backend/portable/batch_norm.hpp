// Kernels for batch normalisation of a dense matrix with a row for each pixel and a column for each channel.
// A sum down the columns takes two steps: chunks of rows in the compute type, and then the chunks in double.
#pragma once

#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// A matrix cut into chunks of rows, short enough to add in float.
struct Chunks {
  static constexpr Index height = 128;

  Index rows;
  Index columns;

  SG_HOST_DEVICE Index count() const { return (rows + height - 1) / height; }
  SG_HOST_DEVICE Index rows_in(Index chunk) const { return lesser(height, rows - chunk * height); }
  SG_HOST_DEVICE Index start_of(Index chunk) const { return chunk * height * columns; }
};

/// Adds the `count` rows of `partial` in double. Its own rows are bands of columns.
template <class W, class Out>
struct AddChunks {
  using Compute = double;
  static constexpr Index band = 32;

  Index count;
  Index columns;
  const W* partial;
  Out* total;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index b, Team team) const {
    for (auto c = team.across(lesser(band, columns - b * band)); c.more(); c.next()) {
      auto sum = spread(team, 0);
      for (Index chunk = 0; chunk < count; ++chunk) sum += c.load(partial + chunk * columns + b * band);
      c.store(total + b * band, sum);
    }
  }
};

/// For each chunk, three rows: a pivot, and the sums of the differences from it and of their squares. The pivot is the
/// chunk's first row, so a large mean costs no precision.
template <class T>
struct ChunkMoments {
  using Compute = Wide<T>;

  Chunks chunks;
  const T* input;
  Compute* partial;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index chunk, Team team) const {
    using V = typename Team::Value;
    const Index columns = chunks.columns;
    const T* x = input + chunks.start_of(chunk);
    for (auto c = team.across(columns); c.more(); c.next()) {
      const V pivot = c.load(x);
      V sum{};
      V squares{};
      for (Index row = 0, rows = chunks.rows_in(chunk); row < rows; ++row) {
        const V difference = c.load(x + row * columns) - pivot;
        sum += difference;
        squares += difference * difference;
      }
      c.store(partial + 3 * chunk * columns, pivot);
      c.store(partial + (3 * chunk + 1) * columns, sum);
      c.store(partial + (3 * chunk + 2) * columns, squares);
    }
  }
};

/// Merges `ChunkMoments` into three rows: the count, the mean, and the sum of squared differences from the mean.
/// Its own rows are bands of columns.
template <class W>
struct MergeMoments {
  using Compute = double;
  static constexpr Index band = 32;

  Chunks chunks;
  const W* partial;
  double* moments;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index b, Team team) const {
    using V = typename Team::Value;
    const Index columns = chunks.columns;
    const W* first = partial + b * band;
    for (auto c = team.across(lesser(band, columns - b * band)); c.more(); c.next()) {
      V mean{};
      for (Index chunk = 0; chunk < chunks.count(); ++chunk) {
        const W* part = first + 3 * chunk * columns;
        mean += c.load(part) * static_cast<double>(chunks.rows_in(chunk)) + c.load(part + columns);
      }
      if (chunks.rows > 0) mean /= static_cast<double>(chunks.rows);
      V squares{};
      for (Index chunk = 0; chunk < chunks.count(); ++chunk) {
        const W* part = first + 3 * chunk * columns;
        const V shift = c.load(part) - mean;
        const auto rows = static_cast<double>(chunks.rows_in(chunk));
        squares += c.load(part + 2 * columns) + shift * (2. * c.load(part + columns) + rows * shift);
      }
      c.store(moments + b * band, spread(team, chunks.rows));
      c.store(moments + columns + b * band, mean);
      c.store(moments + 2 * columns + b * band, squares);
    }
  }
};

/// y = (x - centre) * scale + shift, whose three rows of coefficients lie in that order.
template <class T>
struct ScaleChannels {
  using Compute = Wide<T>;

  Index columns;
  const Compute* coefficients;
  const T* input;
  T* output;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    for (auto c = team.across(columns); c.more(); c.next()) {
      const auto centred = c.load(input + row * columns) - c.load(coefficients);
      c.store(output + row * columns, centred * c.load(coefficients + columns) + c.load(coefficients + 2 * columns));
    }
  }
};

/// For each chunk, two rows: the sums of dy and of dy * (x - centre).
template <class T>
struct ChunkGradientSums {
  using Compute = Wide<T>;

  Chunks chunks;
  const Compute* centres;
  const T* input;
  const T* grad_output;
  Compute* partial;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index chunk, Team team) const {
    using V = typename Team::Value;
    const Index columns = chunks.columns;
    const Index start = chunks.start_of(chunk);
    for (auto c = team.across(columns); c.more(); c.next()) {
      const V centre = c.load(centres);
      V sum{};
      V dot{};
      for (Index row = 0, rows = chunks.rows_in(chunk); row < rows; ++row) {
        const V grad = c.load(grad_output + start + row * columns);
        sum += grad;
        dot += grad * (c.load(input + start + row * columns) - centre);
      }
      c.store(partial + 2 * chunk * columns, sum);
      c.store(partial + (2 * chunk + 1) * columns, dot);
    }
  }
};

/// dx = dy * scale + (x - centre) * slope + offset. `forward` is as for `ScaleChannels`; `backward` is two rows, slope
/// and offset, or null if the statistics did not come from x.
template <class T>
struct BatchNormBackward {
  using Compute = Wide<T>;

  Index columns;
  const Compute* forward;
  const Compute* backward;
  const T* input;
  const T* grad_output;
  T* grad_input;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    for (auto c = team.across(columns); c.more(); c.next()) {
      auto grad = c.load(grad_output + row * columns) * c.load(forward + columns);
      if (backward != nullptr) {
        grad += (c.load(input + row * columns) - c.load(forward)) * c.load(backward) + c.load(backward + columns);
      }
      c.store(grad_input + row * columns, grad);
    }
  }
};

}  // namespace samegrad::detail
