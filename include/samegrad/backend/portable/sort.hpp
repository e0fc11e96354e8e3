// Sorts lines of any dtype, as pairs of an unsigned key and a position. No two pairs are equal, so every algorithm
// gives the same, stable result.
#pragma once

#include <algorithm>
#include <cstdint>

#include "samegrad/backend/portable/lines.hpp"

namespace samegrad::detail {

struct SortEntry {
  std::uint64_t key;
  Index position;

  SG_HOST_DEVICE bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// Keys rise as the values do. The two zeros are equal, and NaN is above everything.
template <class T>
SG_HOST_DEVICE std::uint64_t sort_key(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (Floating<T>) {
    const auto wide = convert<double>(value);
    if (wide != wide) return ~std::uint64_t{0};
    const auto bits = bits_as<std::uint64_t>(wide);
    return wide < 0 ? ~bits : bits | sign;
  } else {
    return static_cast<std::uint64_t>(static_cast<std::int64_t>(value)) ^ sign;
  }
}

/// How many of `count` sorted entries come before `wanted`.
SG_HOST_DEVICE inline Index entries_before(const SortEntry* entries, Index count, SortEntry wanted) {
  Index low = 0;
  while (low < count) {
    const Index middle = low + (count - low) / 2;
    if (entries[middle] < wanted) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

template <class T>
struct MakeSortEntries {
  Lines lines;
  bool descending;
  const T* values;
  SortEntry* entries;

  /// Entry `j` of the line that starts at `start`.
  SG_HOST_DEVICE SortEntry entry(Index start, Index j) const {
    const std::uint64_t key = sort_key(values[start + j * lines.inner]);
    return {descending ? ~key : key, j};
  }
  SG_HOST_DEVICE void operator()(Index i) const {
    entries[i] = entry(lines.offset(i / lines.length, 0), i % lines.length);
  }
};

/// Merges neighbouring sorted runs of `width`: each entry finds its own place by searching the other run.
struct MergeRuns {
  Index length;
  Index width;
  const SortEntry* from;
  SortEntry* to;

  SG_HOST_DEVICE void operator()(Index i) const {
    const Index j = i % length;
    const Index run = j / width;
    const Index other = lesser((run ^ 1) * width, length);
    const Index before = entries_before(from + (i - j) + other, lesser(width, length - other), from[i]);
    to[i - (run & 1) * width + before] = from[i];
  }
};

/// A sort with one task for each entry, which suits a GPU.
template <class D>
void sort_by_merging(Exec<D> on, SortEntry* entries, Index lines, Index length) {
  const Index count = lines * length;
  const Ref<Storage> scratch = Runtime<D>::allocate(on.device, static_cast<std::size_t>(count) * sizeof(SortEntry));
  auto* spare = reinterpret_cast<SortEntry*>(scratch->data());
  for (Index width = 1; width < length; width *= 4) {
    for_each(on, count, MergeRuns{length, width, entries, spare}, 64);
    for_each(on, count, MergeRuns{length, 2 * width, spare, entries}, 64);
  }
}

/// Puts the least `keep` of `count` entries first, in order. A heap is the faster way to find only a few.
template <class Entry>
SG_DETAIL_OUTLINE void sort_first(Entry* entries, Index keep, Index count) {
  if (keep < count / 16) return std::partial_sort(entries, entries + keep, entries + count);
  std::nth_element(entries, entries + keep, entries + count);
  std::sort(entries, entries + keep);
}

/// The entries of each line, one line after another. At least the first `keep` of each are in order.
class SortedLines {
 public:
  template <class D, class T>
  SG_DETAIL_OUTLINE SortedLines(Exec<D> on, const T* values, Lines lines, Index keep, bool descending)
      : storage_(Runtime<D>::allocate(on.device, static_cast<std::size_t>(lines.elements()) * sizeof(SortEntry))) {
    const MakeSortEntries<T> make{lines, descending, values, entries()};
    if constexpr (Runtime<D>::is_host) {
      const auto sort_line = [&](Index line) {
        SortEntry* first = entries() + line * lines.length;
        for (Index j = 0, start = lines.offset(line, 0); j < lines.length; ++j) first[j] = make.entry(start, j);
        sort_first(first, keep, lines.length);
      };
      for_each(on, lines.count(), sort_line, 32 * lines.length);
    } else {
      for_each(on, lines.elements(), make, 16);
      sort_by_merging(on, entries(), lines.count(), lines.length);
    }
  }

  SortEntry* entries() const { return reinterpret_cast<SortEntry*>(storage_->data()); }

 private:
  Ref<Storage> storage_;
};

/// Writes the positions of the first entries of each sorted line, laid out as `kept`.
struct SortedPositions {
  Lines kept;
  Index length;
  const SortEntry* entries;
  std::int64_t* out;

  SG_HOST_DEVICE void operator()(Index i) const {
    const Index line = i / kept.length;
    out[kept.offset(line, i % kept.length)] = entries[line * length + i % kept.length].position;
  }
};

}  // namespace samegrad::detail
