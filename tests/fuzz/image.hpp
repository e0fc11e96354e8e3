// What the fuzzers of images do with a file.
#pragma once

#include <cstdint>
#include <filesystem>

#include "fuzz/fuzz.hpp"
#include "samegrad/data/formats/image.hpp"
#include "samegrad/data/formats/raster_planes.hpp"
#include "samegrad/data/formats/raster_rgb.hpp"

namespace fuzz {

inline void read_image(const std::filesystem::path& path) {
  namespace detail = samegrad::detail;
  detail::ImageFile file("fuzz", path);
  const detail::Raster header = read_any_image(file, detail::ImagePart::header);
  // A small file may rightly unpack to more than the memory cap.
  if (header.pixels() > 1 << 16) return;
  const detail::Raster raster = read_any_image(file, detail::ImagePart::pixels);
  require(raster.height == header.height && raster.width == header.width && raster.channels == header.channels);
  require(detail::to_planes<double>(file, raster, raster.channels).shape.numel() == raster.pixels() * raster.channels);
  detail::to_planes<std::uint8_t>(file, to_rgb(file, raster), 3);
}

}  // namespace fuzz
