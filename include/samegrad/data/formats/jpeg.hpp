// Decodes JPEG with libjpeg-turbo, through the calls that TurboJPEG 2.1 and 3 share.
#pragma once

#include <turbojpeg.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "samegrad/data/formats/jpeg_markers.hpp"

namespace samegrad::detail {

/// Fills the samples, and throws for a warning that means wrong pixels. TurboJPEG reports only its first warning, so
/// this gives whether a harmless one may have hidden another.
inline bool decompress_jpeg(const ImageFile& file, std::string_view bytes, Raster& raster) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  if (!decoder) throw std::bad_alloc();
  raster.allocate();
  const int format = raster.channels == 1 ? TJPF_GRAY : raster.channels == 3 ? TJPF_RGB : TJPF_CMYK;
  if (tjDecompress2(decoder.get(), unsigned_bytes(bytes), bytes.size(), raster.row(0), static_cast<int>(raster.width),
                    0, static_cast<int>(raster.height), format, TJFLAG_ACCURATEDCT) == 0) {
    return false;
  }
  const std::string_view message = tjGetErrorStr2(decoder.get());
  if (message.ends_with("extraneous bytes before marker 0xd9")) return false;  // nothing follows the end marker
  for (const char* harmless :
       {"extraneous bytes", "unknown JFIF revision", "Unknown Adobe color transform", "Invalid SOS parameters"}) {
    if (message.find(harmless) != std::string_view::npos) return true;
  }
  file.fail("it is truncated or damaged: ", excerpt(message));
}

/// Decodes again with noise after each run of compressed data. A whole run never reaches the noise, and a short one
/// reads it in place of the zeros that libjpeg made up.
inline void check_jpeg_data_suffices(ImageFile& file, const Raster& decoded, std::size_t seed) {
  // At the end of a scan, where a cut falls, it must outlast any blocks that lie past the image's edge.
  std::string noise(1024, '\0');
  for (std::size_t i = 0; i < noise.size(); ++i) noise[i] = static_cast<char>((seed + 97 * i) % 251);  // never a marker
  const std::string_view bytes = file.whole();
  std::string padded;
  std::size_t copied = 0;
  JpegMarkers(file).read_scans([&](Index end, bool ends_scan) {
    padded.append(bytes.substr(copied, static_cast<std::size_t>(end) - copied));
    padded.append(noise, 0, ends_scan ? noise.size() : 8);
    copied = static_cast<std::size_t>(end);
  });
  Raster again = decoded;
  decompress_jpeg(file, padded.append(bytes.substr(copied)), again);
  if (!std::equal(decoded.row(0), decoded.row(decoded.height), again.row(0))) {
    file.fail("it is truncated or damaged: the JPEG's data ends before its pixels do");
  }
}

inline Raster read_jpeg(ImageFile& file, ImagePart part) {
  if (part == ImagePart::pixels) file.whole();
  JpegMarkers markers(file);
  Raster raster = markers.header();
  // Phones put videos and notes after the end marker, so a file that ends otherwise may yet be whole.
  if (part == ImagePart::pixels || !file.ends_with("\xff\xd9"))
    markers.read_scans([](Index /*end*/, bool /*ends_scan*/) {});
  if (part == ImagePart::header) return raster;

  if (decompress_jpeg(file, file.whole(), raster)) {
    // If only a few bits are missing, one noise may give the same pixels as zeros by chance.
    for (const std::size_t seed : {0xA5U, 0x5EU}) check_jpeg_data_suffices(file, raster, seed);
  }
  if (raster.model == ColorModel::cmyk) {  // as Photoshop began, JPEG has 255 for no ink
    std::for_each(raster.row(0), raster.row(raster.height), [](std::uint8_t& ink) { ink ^= 0xFF; });
  }
  return raster;
}

}  // namespace samegrad::detail
