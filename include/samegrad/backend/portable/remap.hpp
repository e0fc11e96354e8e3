// Kernels for `run_lookup` (see `lookup.hpp`) that reverse, rotate, repeat or extend the lines of a table by a rule.
// A list of indices could be many times the size of the result.
#pragma once

#include <cstdint>

#include "samegrad/backend/portable/lookup.hpp"

namespace samegrad::detail {

/// Which of a line's elements goes to each position of the result.
struct Remap {
  enum Rule : std::uint8_t { wrapped, reflected, clamped, reversed, stretched };

  Rule rule;
  Index extent;
  Index length;  ///< of the result
  Index amount;  ///< where the first element goes; if `stretched`, how often each appears

  SG_HOST_DEVICE SG_DETAIL_INLINE Index source_of(Index i) const {
    if (rule == reversed) return extent - 1 - i;
    if (rule == stretched) return i / amount;
    const Index j = i - amount;
    if (j >= 0 && j < extent) return j;
    if (rule == wrapped) return wrap(j);
    if (rule == reflected) return j < 0 ? -j : 2 * (extent - 1) - j;
    return j < 0 ? 0 : extent - 1;
  }

  /// Calls `visit` with each position whose source is `j`.
  template <class Visit>
  SG_HOST_DEVICE SG_DETAIL_INLINE void for_each_position(Index j, Visit visit) const {
    const auto each = [&](Index begin, Index end, Index step = 1) {
      for (Index i = begin < 0 ? 0 : begin; i < lesser(end, length); i += step) visit(i);
    };
    const auto one = [&](Index i) { each(i, i + 1); };
    if (rule == reversed) return one(extent - 1 - j);
    if (rule == stretched) return each(j * amount, (j + 1) * amount);
    if (rule == wrapped) return each(wrap(j + amount), length, extent);
    if (rule == clamped) return each(j == 0 ? 0 : j + amount, j == extent - 1 ? length : j + amount + 1);
    if (j > 0) one(amount - j);
    one(amount + j);
    if (j < extent - 1) one(amount + 2 * (extent - 1) - j);
  }

 private:
  SG_HOST_DEVICE Index wrap(Index j) const {
    const Index rest = j % extent;
    return rest < 0 ? rest + extent : rest;
  }
};

template <class T>
struct RemapColumns {
  using Compute = Arithmetic<T>;

  Lookup at;
  Remap remap;
  const T* table;
  T* result;

  SG_HOST_DEVICE Index length() const { return at.count; }

  template <class Cursor>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index outer, Index i, Cursor c) const {
    const T* from = table + (outer * at.choices + remap.source_of(i)) * at.inner;
    for (; c.more(); c.next()) c.store(result + (outer * at.count + i) * at.inner, c.load(from));
  }
};

/// The gradient of `RemapColumns`.
template <class T>
struct UnmapColumns {
  using Compute = LineSum<T>;

  Lookup at;
  Remap remap;
  const T* result;
  T* table;

  SG_HOST_DEVICE Index length() const { return at.choices; }

  template <class Cursor>
  SG_HOST_DEVICE SG_DETAIL_INLINE void operator()(Index outer, Index j, Cursor c) const {
    const T* from = result + outer * at.count * at.inner;
    for (; c.more(); c.next()) {
      decltype(c.load(from)) sum{};
      remap.for_each_position(j, [&](Index i) { sum += c.load(from + i * at.inner); });
      c.store(table + (outer * at.choices + j) * at.inner, sum);
    }
  }
};

}  // namespace samegrad::detail
