// Kernels for group normalisation of dense [samples, pixels, channels]. The passes over pixels are those of batch
// normalisation, with a table of coefficients for each sample. Their rows are the chunks of all samples.
#pragma once

#include "samegrad/backend/portable/batch_norm.hpp"

namespace samegrad::detail {

struct GroupShape {
  Chunks pixels;  ///< of one sample
  Index groups;

  SG_HOST_DEVICE Index width() const { return pixels.columns / groups; }
  /// One over the number of elements in a group.
  SG_HOST_DEVICE double share() const {
    return pixels.rows * width() > 0 ? 1 / static_cast<double>(pixels.rows * width()) : 0;
  }
};

/// Runs `pass(sample, chunk, team)` on each chunk of each sample.
template <class Pass>
struct OverSamples {
  using Compute = typename Pass::Compute;

  Pass pass;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    pass(row / pass.pixels.count(), row % pass.pixels.count(), team);
  }
};

/// `partial` is [samples, chunks, 3, channels].
template <class T>
struct SampleMoments {
  using Compute = Wide<T>;

  Chunks pixels;
  const T* input;
  Compute* partial;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index n, Index chunk, Team team) const {
    const Index at = n * pixels.columns;
    ChunkMoments<T>{pixels, input + at * pixels.rows, partial + 3 * at * pixels.count()}(chunk, team);
  }
};

/// For each group of each sample, turns `SampleMoments` into its coefficients and statistics.
template <class W>
struct PrepareGroups {
  GroupShape shape;
  double eps;
  const W* partial;
  const W* weight;  ///< may be null, as may `bias`
  const W* bias;
  W* coefficients;     ///< [samples, 3, channels], as `ScaleChannels` takes them
  double* statistics;  ///< [samples, groups, 2]: the mean and one over the standard deviation

  SG_HOST_DEVICE void operator()(Index task) const {
    const Index columns = shape.pixels.columns;
    const Index n = task / shape.groups;
    const Index first = task % shape.groups * shape.width();
    const W* parts = partial + 3 * n * shape.pixels.count() * columns;
    // Differences from one element of the group, so that a large mean costs no precision.
    const double pivot = shape.share() > 0 ? parts[first] : 0;
    double sum = 0;
    double squares = 0;
    for (Index chunk = 0; chunk < shape.pixels.count(); ++chunk, parts += 3 * columns) {
      const auto rows = static_cast<double>(shape.pixels.rows_in(chunk));
      for (Index c = first; c < first + shape.width(); ++c) {
        const double shift = parts[c] - pivot;
        sum += parts[columns + c] + rows * shift;
        squares += chunk_squares<double>(parts[2 * columns + c]) + shift * (2. * parts[columns + c] + rows * shift);
      }
    }
    const double offset = sum * shape.share();
    const double variance = squares * shape.share() - offset * offset;
    const double mean = statistics[2 * task] = pivot + offset;
    const double inverse_std = statistics[2 * task + 1] = 1 / math::sqrt((variance < 0 ? 0 : variance) + eps);
    W* out = coefficients + 3 * n * columns;
    for (Index c = first; c < first + shape.width(); ++c) {
      write_coefficients(out + c, columns, mean, inverse_std, weight, bias, c);
    }
  }
};

template <class T>
struct ScaleSamples {
  using Compute = Wide<T>;

  Chunks pixels;
  const Compute* coefficients;
  const T* input;
  T* output;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index n, Index chunk, Team team) const {
    const Index at = n * pixels.rows * pixels.columns + pixels.start_of(chunk);
    const ScaleChannels<T> scale{pixels.columns, coefficients + 3 * n * pixels.columns, input + at, output + at};
    for (Index row = 0, rows = pixels.rows_in(chunk); row < rows; ++row) scale(row, team);
  }
};

/// `partial` is [samples, chunks, 2, channels].
template <class T>
struct SampleGradientSums {
  using Compute = Wide<T>;

  Chunks pixels;
  const Compute* coefficients;
  const T* input;
  const T* grad_output;
  Compute* partial;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index n, Index chunk, Team team) const {
    const Index at = n * pixels.columns;
    ChunkGradientSums<T>{pixels, coefficients + 3 * at, input + at * pixels.rows, grad_output + at * pixels.rows,
                         partial + 2 * at * pixels.count()}(chunk, team);
  }
};

/// For each group of each sample, turns `SampleGradientSums` into the sample's part of the gradients of the weight and
/// the bias, and its coefficients for `BatchNormBackward`.
template <class W>
struct PrepareGroupGradients {
  GroupShape shape;
  const W* partial;
  const W* forward;
  const double* statistics;
  W* backward;     ///< [samples, 2, channels]
  W* grad_weight;  ///< [samples, channels], as is the next
  W* grad_bias;

  SG_HOST_DEVICE void operator()(Index task) const {
    const Index columns = shape.pixels.columns;
    const Index at = task / shape.groups * columns;
    const Index first = task % shape.groups * shape.width();
    const W* parts = partial + 2 * at * shape.pixels.count();
    const double inverse_std = statistics[2 * task + 1];
    const double rest = statistics[2 * task] - static_cast<W>(statistics[2 * task]);  // which the centre rounds away
    double slope = 0;
    double offset = 0;
    for (Index c = first; c < first + shape.width(); ++c) {
      double sum = 0;
      double dot = 0;
      for (Index chunk = 0; chunk < shape.pixels.count(); ++chunk) {
        sum += parts[2 * chunk * columns + c];
        dot += parts[(2 * chunk + 1) * columns + c];
      }
      const double projection = (dot - rest * sum) * inverse_std;
      const double share = forward[3 * at + columns + c] * shape.share();
      slope -= share * projection * inverse_std;
      offset -= share * sum;
      grad_weight[at + c] = static_cast<W>(projection);
      grad_bias[at + c] = static_cast<W>(sum);
    }
    for (Index c = first; c < first + shape.width(); ++c) {
      backward[2 * at + c] = static_cast<W>(slope);
      backward[2 * at + columns + c] = static_cast<W>(offset - rest * slope);
    }
  }
};

template <class T>
struct GroupNormBackward {
  using Compute = Wide<T>;

  Chunks pixels;
  const Compute* forward;
  const Compute* backward;
  const T* input;
  const T* grad_output;
  T* grad_input;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index n, Index chunk, Team team) const {
    const Index columns = pixels.columns;
    const Index at = n * pixels.rows * columns + pixels.start_of(chunk);
    const BatchNormBackward<T> pixel{columns,    forward + 3 * n * columns, backward + 2 * n * columns,
                                     input + at, grad_output + at,          grad_input + at};
    for (Index row = 0, rows = pixels.rows_in(chunk); row < rows; ++row) pixel(row, team);
  }
};

}  // namespace samegrad::detail
