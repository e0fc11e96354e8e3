// Row kernels for softmax and cross-entropy, on dense rows of `columns` elements.
#pragma once

#include <cstdint>

#include "samegrad/core/team.hpp"

namespace samegrad::detail {

/// The largest element that is not NaN. A NaN shows in the sum of exponentials that follows.
template <class Team, class T>
SG_HOST_DEVICE SG_DETAIL_INLINE Wide<T> row_max(Team team, const T* x, Index columns) {
  auto top = spread(team, minus_infinity<Wide<T>>);
  for (auto c = team.across(columns); c.more(); c.next()) {
    const auto value = c.pad(c.load(x), minus_infinity<Wide<T>>);
    top = value > top ? value : top;
  }
  return team.max(top);
}

template <class Team, class T>
SG_HOST_DEVICE SG_DETAIL_INLINE Wide<T> row_sum_exp(Team team, const T* x, Index columns, Wide<T> top) {
  auto total = spread(team, 0);
  for (auto c = team.across(columns); c.more(); c.next()) total += c.pad(math::exp(c.load(x) - top), 0);
  return team.sum(total);
}

template <class T>
struct SoftmaxForward {
  using Compute = Wide<T>;

  Index columns;
  bool logarithm;
  const T* input;
  T* output;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    const T* x = input + row * columns;
    T* y = output + row * columns;
    const Compute top = row_max(team, x, columns);
    const Compute total = row_sum_exp(team, x, columns, top);
    const Compute correction = logarithm ? math::log(total) : 1 / total;
    for (auto c = team.across(columns); c.more(); c.next()) {
      const auto shifted = c.load(x) - top;
      c.store(y, logarithm ? shifted - correction : math::exp(shifted) * correction);
    }
  }
};

template <class T>
struct SoftmaxBackward {
  using Compute = Wide<T>;

  Index columns;
  bool logarithm;
  const T* output;
  const T* grad_output;
  T* grad_input;      ///< may be `grad_output`
  Compute scale = 1;  ///< of the result

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    using V = typename Team::Value;
    const T* y = output + row * columns;
    const T* dy = grad_output + row * columns;
    V partial{};
    for (auto c = team.across(columns); c.more(); c.next()) partial += logarithm ? c.load(dy) : c.load(dy) * c.load(y);
    const Compute total = team.sum(partial);
    for (auto c = team.across(columns); c.more(); c.next()) {
      const V value = c.load(y);
      const V grad = c.load(dy);
      c.store(grad_input + row * columns,
              (logarithm ? grad - math::exp(value) * total : value * (grad - total)) * scale);
    }
  }
};

/// Rows of class scores with one label each. Every label is a class or `ignore_index`.
template <class T>
struct LabelledRows {
  Index classes;
  Index ignore_index;
  Wide<T> smoothing;
  bool normalised;  ///< the scores are already logarithms of probabilities
  const T* scores;
  const std::int64_t* labels;
  const Wide<T>* class_weights;  ///< may be null

  SG_HOST_DEVICE Wide<T> weight_of(Index label) const { return class_weights ? class_weights[label] : 1; }
  /// The weights that label smoothing gives to the cursor's classes.
  template <class Team, class Cursor>
  SG_HOST_DEVICE SG_DETAIL_INLINE typename Team::Value smooth_weights(Team team, const Cursor& c) const {
    return (class_weights ? c.load(class_weights) : spread(team, 1)) * (smoothing / static_cast<Wide<T>>(classes));
  }
};

template <class T>
struct CrossEntropyForward {
  using Compute = Wide<T>;

  LabelledRows<T> in;
  Compute* losses;
  Compute* weights;  ///< each row's part in the denominator of the mean
  Compute* moments;  ///< two a row: the largest score, and the logarithm of the sum of exponentials below it

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    const T* x = in.scores + row * in.classes;
    const Index label = in.labels[row];
    Compute loss = 0;
    Compute weight = 0;
    Compute top = 0;
    Compute log_sum = 0;
    if (label != in.ignore_index) {
      if (!in.normalised) {
        top = row_max(team, x, in.classes);
        log_sum = math::log(row_sum_exp(team, x, in.classes, top));
      }
      weight = in.weight_of(label);
      loss = (1 - in.smoothing) * weight * (log_sum - (static_cast<Compute>(x[label]) - top));
      if (in.smoothing > 0) {
        auto total = spread(team, 0);
        for (auto c = team.across(in.classes); c.more(); c.next()) {
          total += c.pad(in.smooth_weights(team, c) * (log_sum - (c.load(x) - top)), 0);
        }
        loss += team.sum(total);
      }
    }
    if (!team.leads()) return;
    losses[row] = loss;
    weights[row] = weight;
    moments[2 * row] = top;
    moments[2 * row + 1] = log_sum;
  }
};

template <class T>
struct CrossEntropyBackward {
  using Compute = Wide<T>;

  LabelledRows<T> in;
  const Compute* moments;
  const Compute* grad_losses;
  T* grad_scores;

  template <class Team>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index row, Team team) const {
    using V = typename Team::Value;
    T* dx = grad_scores + row * in.classes;
    const Index label = in.labels[row];
    const Compute grad = grad_losses[row];
    if (label == in.ignore_index || grad == 0) {
      for (auto c = team.across(in.classes); c.more(); c.next()) c.store(dx, V{});
      return;
    }
    const Compute peak = (1 - in.smoothing) * in.weight_of(label);
    Compute mass = peak;
    if (in.smoothing > 0) {
      V total{};
      for (auto c = team.across(in.classes); c.more(); c.next()) total += c.pad(in.smooth_weights(team, c), 0);
      mass += team.sum(total);
    }
    for (auto c = team.across(in.classes); c.more(); c.next()) {
      V slope = V{} - c.only_at(label, peak);
      if (in.smoothing > 0) slope -= in.smooth_weights(team, c);
      if (!in.normalised) {
        slope += mass * math::exp(c.load(in.scores + row * in.classes) - moments[2 * row] - moments[2 * row + 1]);
      }
      c.store(dx, slope * grad);
    }
  }
};

}  // namespace samegrad::detail
