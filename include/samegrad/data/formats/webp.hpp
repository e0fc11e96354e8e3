// Decodes WebP with libwebp. Of an animation it gives the first frame, as Pillow does.
#pragma once

#include <webp/decode.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "samegrad/data/formats/raster.hpp"

namespace samegrad::detail {

/// Compressed pixels, and the corner of the image at which they go.
struct WebpFrame {
  std::string_view bytes;
  Index left = 0;
  Index top = 0;
};

inline WebpFrame first_webp_frame(ImageFile& file) {
  const std::string_view bytes = file.whole();
  Index at = 12;
  while (!file.has(at, "ANMF")) at += 8 + (file.little(at + 4, 4) + 1) / 2 * 2;
  constexpr Index frame_header = 16;
  const Index length = file.little(at + 4, 4);
  file.need(at + 8 + length);
  if (length <= frame_header) file.damaged("the WebP's first frame is empty");
  return {bytes.substr(static_cast<std::size_t>(at + 8), static_cast<std::size_t>(length)).substr(frame_header),
          2 * file.little(at + 8, 3), 2 * file.little(at + 11, 3)};
}

inline WebPBitstreamFeatures webp_features(const ImageFile& file, std::string_view bytes) {
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(unsigned_bytes(bytes), bytes.size(), &features) != VP8_STATUS_OK) {
    file.damaged("libwebp cannot read its header");
  }
  return features;
}

inline Raster read_webp(ImageFile& file, ImagePart part) {
  file.need(8 + file.little(4, 4));
  const WebPBitstreamFeatures image = webp_features(file, part == ImagePart::pixels ? file.whole() : file.from(0));
  Raster raster{.height = image.height, .width = image.width, .channels = image.has_alpha != 0 ? 4 : 3};
  raster.check_size(file);
  if (part == ImagePart::header) return raster;

  raster.allocate();
  WebpFrame frame{file.whole()};
  if (image.has_animation != 0) {
    frame = first_webp_frame(file);
    const WebPBitstreamFeatures patch = webp_features(file, frame.bytes);
    if (frame.left + patch.width > raster.width || frame.top + patch.height > raster.height) {
      file.damaged("the WebP's first frame lies outside the image");
    }
    std::fill(raster.row(0), raster.row(raster.height), 0);
  }
  std::uint8_t* corner = raster.row(frame.top) + frame.left * raster.channels;
  const auto decode = raster.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(unsigned_bytes(frame.bytes), frame.bytes.size(), corner,
             static_cast<std::size_t>(raster.row(raster.height) - corner),
             static_cast<int>(raster.row_bytes())) == nullptr) {
    file.fail("it is truncated or damaged: libwebp cannot decode its pixels");
  }
  return raster;
}

}  // namespace samegrad::detail
