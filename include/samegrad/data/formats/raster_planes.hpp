// Turns an image's interleaved samples into an upright array of planes, without changing a value.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <utility>

#include "samegrad/data/formats/raster.hpp"

namespace samegrad::detail {

template <class T, class S>
bool holds_sample(S sample) {
  const auto value = static_cast<double>(sample);
  if constexpr (std::same_as<T, S> || (std::same_as<S, std::uint8_t> && !std::same_as<T, bool>)) {
    return true;
  } else if constexpr (Floating<T>) {
    return std::isnan(value) || static_cast<double>(static_cast<T>(value)) == value;
  } else {
    return value >= static_cast<double>(std::numeric_limits<T>::min()) &&
           value < static_cast<double>(std::numeric_limits<T>::max()) + 1 && value == std::floor(value);
  }
}

/// The first `channels` channels as [channels, height, width]. Throws if `T` cannot hold a value exactly.
template <class T>
HostArray to_planes(const ImageFile& file, const Raster& raster, Index channels) {
  struct Axis {
    Index extent;
    Index stride;
  };
  Axis rows{raster.height, raster.width * raster.channels};
  Axis columns{raster.width, raster.channels};
  Index corner = 0;
  const auto reverse = [&](Axis& axis) {
    corner += (axis.extent - 1) * axis.stride;
    axis.stride = -axis.stride;
  };
  const int turn = raster.orientation;
  if (turn == 2 || turn == 3 || turn == 7 || turn == 8) reverse(columns);
  if (turn == 3 || turn == 4 || turn == 6 || turn == 7) reverse(rows);
  if (turn >= 5) std::swap(rows, columns);

  HostArray out = HostArray::allocate(dtype_of<T>, {channels, rows.extent, columns.extent});
  raster.visit([&]<class S>(const S* samples) {
    // Copies, since a store of bytes could change anything that the loop reaches by reference.
    const Index width = columns.extent;
    const Index step = columns.stride;
    for (Index y = 0; y < rows.extent; ++y) {
      for (Index c = 0; c < channels; ++c) {
        const S* from = samples + corner + y * rows.stride + c;
        T* to = reinterpret_cast<T*>(out.data) + (c * rows.extent + y) * width;
        for (Index x = 0; x < width; ++x) {
          const S value = from[x * step];
          if (!holds_sample<T>(value)) {
            file.fail("it has the value ", value, ", which ", dtype_of<T>, " cannot hold; load it as ",
                      Floating<S> ? "float" : "int64");
          }
          to[x] = static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): it is a number
        }
      }
    }
  });
  return out;
}

}  // namespace samegrad::detail
