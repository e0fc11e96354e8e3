// A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization,
// with PyTorch's constants and safeguards.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>

#include "samegrad/core/array.hpp"
#include "samegrad/core/function_ref.hpp"

namespace samegrad::detail {

/// The function at some distance along the line.
struct Probe {
  double distance;
  double loss;
  double slope;
  Array gradient;
};

/// Where in [low, high] the cubic through two probes is least.
SG_DETAIL_UNFUSED inline double cubic_minimum(const Probe& a, const Probe& b, double low, double high) {
  const auto& [near, far] = a.distance <= b.distance ? std::tie(a, b) : std::tie(b, a);
  const double d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.distance - b.distance);
  const double d2 = std::sqrt(d1 * d1 - a.slope * b.slope);
  const double back = (far.distance - near.distance) * ((far.slope + d2 - d1) / (far.slope - near.slope + 2 * d2));
  return std::isnan(back) ? (low + high) / 2 : std::min(std::max(far.distance - back, low), high);
}

/// Tries `distance` first, and then at most `budget` more points. It gives up on a bracket narrower than `resolution`.
SG_DETAIL_UNFUSED_KERNEL inline Probe strong_wolfe(FunctionRef<Probe(double)> probe, const Probe& start,
                                                   double distance, double resolution, std::int64_t budget) {
  const auto too_high = [&](const Probe& p) { return !(p.loss <= start.loss + 1e-4 * p.distance * start.slope); };
  const auto flat = [&](const Probe& p) { return std::abs(p.slope) <= -0.9 * start.slope; };

  // Go further until `best` and `other` bracket a point that will do.
  Probe best = start;
  Probe other = probe(distance);
  std::int64_t spent = 0;
  for (; spent < budget; ++spent) {
    if (too_high(other) || (spent > 1 && other.loss >= best.loss)) break;
    if (flat(other)) return other;
    if (other.slope >= 0) break;
    const double least = other.distance + 0.01 * (other.distance - best.distance);
    best = std::exchange(other, probe(cubic_minimum(best, other, least, other.distance * 10)));
  }
  if (spent >= budget) best = start;
  if (other.loss < best.loss) std::swap(best, other);

  for (bool stalled = false; spent < budget; ++spent) {
    const double low = std::min(best.distance, other.distance);
    const double high = std::max(best.distance, other.distance);
    if (high - low < resolution) break;
    distance = cubic_minimum(best, other, low, high);
    // A point near an end barely shrinks the bracket, so that is allowed only once in a row.
    const double margin = 0.1 * (high - low);
    const bool near_end = std::min(high - distance, distance - low) < margin;
    const bool move = near_end && (stalled || distance >= high || distance <= low);
    if (move) distance = high - distance < distance - low ? high - margin : low + margin;
    stalled = near_end && !move;

    Probe next = probe(distance);
    if (too_high(next) || next.loss >= best.loss) {
      other = std::move(next);
      if (other.loss < best.loss) std::swap(best, other);
    } else if (flat(next)) {
      return next;
    } else {
      if (next.slope * (other.distance - best.distance) >= 0) other = best;
      best = std::move(next);
    }
  }
  return best;
}

}  // namespace samegrad::detail
