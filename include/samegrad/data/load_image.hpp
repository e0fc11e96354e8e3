// Reads an image file as a tensor. This compiles without the image libraries, until something is loaded.
#pragma once

#include <cstdint>
#include <filesystem>

#include "samegrad/data/formats/raster_planes.hpp"
#include "samegrad/data/formats/raster_rgb.hpp"
#include "samegrad/io/conversions.hpp"

#if __has_include(<turbojpeg.h>) && __has_include(<png.h>) && __has_include(<webp/decode.h>) && __has_include(<tiffio.h>)
#define SG_DETAIL_HAS_IMAGE_LIBRARIES
#include "samegrad/data/formats/image.hpp"
#endif

namespace samegrad {
namespace data {

enum class ImageReadMode {
  rgb,        ///< three channels from 0 to 255, as from Pillow's `convert("RGB")`
  unchanged,  ///< the channels and values that the file stores; of a palette image, the indices
};

struct LoadImageOptions {
  ImageReadMode mode = ImageReadMode::rgb;
};

}  // namespace data

namespace detail {

/// The only way to the decoders. It is a template so that a lack of them matters only to a program that comes here.
template <class T>
Raster read_raster([[maybe_unused]] ImageFile& file, [[maybe_unused]] ImagePart part) {
#ifdef SG_DETAIL_HAS_IMAGE_LIBRARIES
  return read_any_image(file, part);
#else
  static_assert(never<T>,
                "samegrad: load_image and ImageFolder need the headers of libjpeg-turbo, libpng, libwebp and libtiff. "
                "On Debian, install libturbojpeg0-dev libpng-dev libwebp-dev libtiff-dev. Then link samegrad::images, "
                "or -lturbojpeg -lpng -lwebp -ltiff");
  return {};
#endif
}

template <class T>
HostArray read_image(ImageFile& file, data::ImageReadMode mode) {
  const Raster raster = read_raster<T>(file, ImagePart::pixels);
  return mode == data::ImageReadMode::rgb ? to_planes<T>(file, to_rgb(file, raster), 3)
                                          : to_planes<T>(file, raster, raster.channels);
}

}  // namespace detail

namespace data {

/// Reads a JPEG, PNG, WebP, BMP or TIFF file, whatever its name, as [channels, height, width]. Values are never scaled
/// to suit `T`. Throws for a truncated or damaged file, and for a stored value that the mode or `T` cannot hold.
template <Element T = std::uint8_t>
Tensor<T, Cpu> load_image(const std::filesystem::path& path, LoadImageOptions options = {}) {
  detail::ImageFile file("data::load_image", path);
  return detail::to_tensor<T>(detail::read_image<T>(file, options.mode));
}

}  // namespace data
}  // namespace samegrad
