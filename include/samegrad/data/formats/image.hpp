// Picks an image's decoder by the file's first bytes, whatever its name says it is.
#pragma once

#include <string>
#include <string_view>

#include "samegrad/data/formats/bmp.hpp"
#include "samegrad/data/formats/jpeg.hpp"
#include "samegrad/data/formats/png.hpp"
#include "samegrad/data/formats/tiff.hpp"
#include "samegrad/data/formats/webp.hpp"

namespace samegrad::detail {

/// Names the formats that turn up among downloaded images, often under the name of a JPEG.
SG_DETAIL_COLD inline const char* describe_other_image(ImageFile& file) {
  if (file.has(0, "GIF8")) return "it is a GIF; convert it";
  if (file.has(4, "ftypavi")) return "it is an AVIF; convert it";
  if (file.has(4, "ftyphei") || file.has(4, "ftypmif1")) return "it is a HEIC; convert it";
  if (file.has(4, "JXL ") || file.has(0, "\xff\x0a")) return "it is a JPEG XL; convert it";
  if (file.has(4, "jP  ")) return "it is a JPEG 2000; convert it";
  for (const char* magic : {"P1", "P2", "P3", "P4", "P5", "P6"}) {
    if (file.has(0, magic)) return "it is a PPM, PGM or PBM; convert it";
  }
  return "it starts as none of them does";
}

SG_DETAIL_OUTLINE inline Raster read_any_image(ImageFile& file, ImagePart part) {
  if (file.has(0, "\xff\xd8\xff")) return read_jpeg(file, part);
  if (file.has(0, "\x89PNG\r\n\x1a\n")) return read_png(file, part);
  if (file.has(0, "RIFF") && file.has(8, "WEBP")) return read_webp(file, part);
  if (file.has(0, "BM")) return read_bmp(file, part);
  for (const char* magic : {"II*\0", "MM\0*", "II+\0", "MM\0+"}) {  // with + it is BigTIFF
    if (file.has(0, {magic, 4})) return read_tiff(file, part);
  }
  file.refuse("a JPEG, PNG, WebP, BMP or TIFF image", describe_other_image(file));
}

}  // namespace samegrad::detail
