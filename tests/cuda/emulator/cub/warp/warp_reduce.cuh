// Stands in for CUB's warp primitives.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstring>

namespace cub {

template <class T>
std::array<T, 32> from_each_lane(T value) {
  std::array<T, 32> all;
  std::memcpy(all.data(), test::emulator::share_in_warp(&value, sizeof value), sizeof all);
  return all;
}

template <int lanes, class T>
T ShuffleIndex(T value, int lane, unsigned /*members*/) {
  return from_each_lane(value)[static_cast<std::size_t>(lane)];
}

template <class T>
struct WarpReduce {
  struct TempStorage {};

  explicit WarpReduce(TempStorage& /*storage*/) {}

  /// CUB defines the result only at the head of a segment. Elsewhere this gives NaN, or -1.
  template <class Combine>
  T HeadSegmentedReduce(T value, bool is_head, Combine combine) {
    auto all = from_each_lane(Entry{value, is_head});
    if (!is_head) {
      std::memset(static_cast<void*>(&value), 0xff, sizeof value);
      return value;
    }
    const std::size_t first = threadIdx.x % 32;
    std::size_t end = first + 1;
    while (end < 32 && !all[end].is_head) ++end;
    for (std::size_t offset = 1; offset < 32; offset *= 2) {
      for (std::size_t i = first; i + offset < end; i += 2 * offset) {
        all[i].value = combine(all[i].value, all[i + offset].value);
      }
    }
    return all[first].value;
  }

 private:
  struct Entry {
    T value;
    bool is_head;
  };
};

}  // namespace cub
