// Kernels that keep the rows whose marks are not zero. They work a run of marks at a time, from the count of those
// before the run, so that nothing as long as the marks is stored.
#pragma once

#include <cstdint>

#include "samegrad/core/shape.hpp"
#include "samegrad/core/team.hpp"

namespace samegrad::detail {

template <class M>
struct Marks {
  static constexpr Index run = 256;

  const M* marks;
  Index count;
  const std::int64_t* totals;  ///< for each run, the marked rows up to its end

  SG_HOST_DEVICE Index runs() const { return (count + run - 1) / run; }

  /// Calls `visit(row, place)` for each row of a run, with its place among those kept, or -1.
  template <class Visit>
  SG_HOST_DEVICE SG_DETAIL_INLINE void walk(Index number, Visit visit) const {
    Index place = number == 0 || totals == nullptr ? 0 : totals[number - 1];
    for (Index row = number * run; row < lesser((number + 1) * run, count); ++row) {
      visit(row, convert<bool>(marks[row]) ? place++ : -1);
    }
  }
};

template <class M>
struct CountMarks {
  Marks<M> marks;
  std::int64_t* counts;

  SG_HOST_DEVICE void operator()(Index number) const {
    Index count = 0;
    marks.walk(number, [&](Index /*row*/, Index place) { count += place >= 0 ? 1 : 0; });
    counts[number] = count;
  }
};

/// Copies one column of one run from the table to the kept rows; or back, with zeros in the other rows.
template <class T, bool back>
struct MoveMarked {
  Marks<bool> marks;
  Index columns;
  const T* from;
  T* to;

  SG_HOST_DEVICE void operator()(Index task) const {
    const Index column = task % columns;
    marks.walk(task / columns, [&](Index row, Index place) {
      if constexpr (back) {
        to[row * columns + column] = place >= 0 ? from[place * columns + column] : T{};
      } else if (place >= 0) {
        to[place * columns + column] = from[row * columns + column];
      }
    });
  }
};

/// Writes the position in `shape` of each marked element, of which the first is number `first`.
template <class M>
struct LocateMarks {
  Marks<M> marks;
  Shape shape;
  Index first;
  std::int64_t* positions;

  SG_HOST_DEVICE void operator()(Index number) const {
    marks.walk(number, [&](Index row, Index place) {
      if (place < 0) return;
      Index rest = first + row;
      for (int d = shape.rank() - 1; d >= 0; rest /= shape[d--]) positions[place * shape.rank() + d] = rest % shape[d];
    });
  }
};

}  // namespace samegrad::detail
