// Turns an image's stored samples into 8-bit RGB, with the arithmetic of Pillow's `convert("RGB")`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "samegrad/data/formats/raster.hpp"

namespace samegrad::detail {

/// One channel that is not plain bytes is a measurement, which has no agreed scale: its values are taken as they are.
inline void measurements_to_rgb(const ImageFile& file, const Raster& raster, std::uint8_t* to) {
  raster.visit([&]<class S>(const S* from) {
    for (Index i = 0; i < raster.pixels(); ++i) {
      const auto value = static_cast<double>(from[i]);
      if (!(value >= 0 && value <= 255) || value != std::floor(value)) {
        file.fail("it stores the value ", from[i], ", which 8-bit RGB cannot hold; for the stored values, give ",
                  "{.mode = ImageReadMode::unchanged} to load_image<T> or ImageFolderOf<T>, with T = ",
                  raster.format == SampleFormat::floating ? "float" : "std::int64_t");
      }
      std::fill_n(to + 3 * i, 3, static_cast<std::uint8_t>(value));
    }
  });
}

/// Colours are looked up by the first sample, whose shades run from 0 to the largest that its bits hold.
inline std::array<std::array<std::uint8_t, 3>, 256> color_table(const Raster& raster) {
  auto table = raster.palette;
  if (raster.model == ColorModel::palette) return table;
  const std::size_t last = (std::size_t{1} << std::min(raster.bits, 8)) - 1;
  for (std::size_t shade = 0; shade <= last; ++shade) {
    table[raster.model == ColorModel::gray ? shade : last - shade].fill(static_cast<std::uint8_t>(shade * 255 / last));
  }
  return table;
}

/// The result's first three channels are red, green and blue. Throws if that would lose a measurement.
SG_DETAIL_OUTLINE inline Raster to_rgb(const ImageFile& file, const Raster& raster) {
  if (raster.model == ColorModel::rgb && raster.bits == 8) return raster;
  Raster out{.height = raster.height, .width = raster.width, .channels = 3, .orientation = raster.orientation};
  out.allocate();
  std::uint8_t* to = out.row(0);
  if (raster.channels == 1 && (raster.bits > 8 || raster.format != SampleFormat::unsigned_integer)) {
    measurements_to_rgb(file, raster, to);
    return out;
  }

  // Of a 16-bit colour, only the high byte counts.
  const Index item = raster.item();
  const auto each_pixel = [&](const auto& convert) {
    const std::uint8_t* from = raster.row(0) + item - 1;
    const Index step = raster.channels * item;
    for (Index i = 0, count = raster.pixels(); i < count; ++i) convert(from + i * step, to + 3 * i);
  };
  const auto each_channel = [&](const auto& convert) {
    each_pixel([&](const std::uint8_t* pixel, std::uint8_t* rgb) {
      const int fourth = raster.channels > 3 ? pixel[3 * item] : 0;
      for (Index c = 0; c < 3; ++c) rgb[c] = static_cast<std::uint8_t>(convert(pixel[c * item], fourth));
    });
  };
  if (raster.model == ColorModel::rgb) {
    each_channel([](int value, int /*alpha*/) { return value; });
  } else if (raster.model == ColorModel::premultiplied_rgb) {
    each_channel([](int value, int alpha) { return alpha == 0 ? 0 : std::min(value * 255 / alpha, 255); });
  } else if (raster.model == ColorModel::cmyk) {
    each_channel([](int ink, int black) { return ((255 - ink) * (255 - black) + 127) / 255; });
  } else {
    const auto table = color_table(raster);
    each_pixel([&](const std::uint8_t* pixel, std::uint8_t* rgb) { std::memcpy(rgb, table[*pixel].data(), 3); });
  }
  return out;
}

}  // namespace samegrad::detail
