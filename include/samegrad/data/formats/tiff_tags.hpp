// Tells from a TIFF's tags what its samples are, and refuses by name the kinds that are not read.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "samegrad/data/formats/raster.hpp"
#include "samegrad/data/formats/tiff_handle.hpp"

namespace samegrad::detail {

inline int tiff_compression(const TiffHandle& tiff) {
  return tiff.tag<std::uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE);
}

inline int tiff_photometric(const TiffHandle& tiff) {
  return tiff.tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE);
}

inline void check_tiff_compression(const ImageFile& file, const TiffHandle& tiff) {
  constexpr std::array known{COMPRESSION_NONE,      COMPRESSION_CCITTRLE,      COMPRESSION_CCITTFAX3,
                             COMPRESSION_CCITTFAX4, COMPRESSION_LZW,           COMPRESSION_JPEG,
                             COMPRESSION_DEFLATE,   COMPRESSION_ADOBE_DEFLATE, COMPRESSION_PACKBITS,
                             COMPRESSION_LZMA,      COMPRESSION_ZSTD,          COMPRESSION_WEBP};
  const auto scheme = static_cast<std::uint16_t>(tiff_compression(tiff));
  const bool is_known = std::find(known.begin(), known.end(), scheme) != known.end();
  if (is_known && TIFFIsCODECConfigured(scheme) != 0) return;
  const TIFFCodec* codec = TIFFFindCODEC(scheme);
  const std::string name = codec != nullptr ? codec->name : text("scheme ", scheme);
  if (is_known) file.fail("it is a TIFF compressed by ", name, ", and this libtiff was built without that");
  file.unsupported("a TIFF compressed by ", name);
}

inline ColorModel tiff_color_model(const ImageFile& file, const TiffHandle& tiff, Index channels) {
  switch (const int photometric = tiff_photometric(tiff)) {
    case PHOTOMETRIC_MINISWHITE:
      return ColorModel::inverted_gray;
    case PHOTOMETRIC_MINISBLACK:
      return ColorModel::gray;
    case PHOTOMETRIC_PALETTE:
      return ColorModel::palette;
    case PHOTOMETRIC_RGB:
      return ColorModel::rgb;
    case PHOTOMETRIC_YCBCR:
      return channels == 1 ? ColorModel::gray : ColorModel::rgb;
    case PHOTOMETRIC_SEPARATED:
      if (tiff.tag<std::uint16_t>(TIFFTAG_INKSET, INKSET_CMYK) == INKSET_CMYK) return ColorModel::cmyk;
      file.unsupported("a TIFF with other inks than CMYK");
    case PHOTOMETRIC_CIELAB:
    case PHOTOMETRIC_ICCLAB:
    case PHOTOMETRIC_ITULAB:
      file.unsupported("a TIFF in Lab colours");
    default:
      file.unsupported("a TIFF with the photometric interpretation ", photometric);
  }
}

inline bool has_readable_tiff_samples(const TiffHandle& tiff, const Raster& raster, bool premultiplied) {
  const int bits = raster.bits;
  const Index channels = raster.channels;
  const bool palette = raster.model == ColorModel::palette;
  const bool gray = raster.model == ColorModel::gray || raster.model == ColorModel::inverted_gray;
  if (raster.format == SampleFormat::floating) return gray && channels == 1 && bits == 32;
  if (gray && channels == 1 && (bits == 8 || bits == 16 || bits == 32)) return true;
  if (raster.format == SampleFormat::signed_integer) return false;
  if (gray || palette) {
    if (channels == 2) return bits == 8 && !premultiplied;
    return channels == 1 && (bits == 1 || bits == 2 || bits == 4 || bits == (palette ? 8 : 12));
  }
  if (tiff_photometric(tiff) == PHOTOMETRIC_YCBCR) return channels == 3 && bits == 8;
  const bool cmyk = raster.model == ColorModel::cmyk;
  return channels >= (cmyk ? 4 : 3) && channels <= 6 && (bits == 8 || bits == 16) && !(cmyk && premultiplied);
}

inline void read_tiff_palette(const TiffHandle& tiff, Raster& raster) {
  std::array<std::uint16_t*, 3> colors{};
  tiff.check(TIFFGetField(tiff.get(), TIFFTAG_COLORMAP, &colors[0], &colors[1], &colors[2]) != 0);
  for (std::size_t i = 0; i < std::size_t{1} << raster.bits; ++i) {
    for (std::size_t c = 0; c < 3; ++c) raster.palette[i][c] = static_cast<std::uint8_t>(colors[c][i] >> 8);
  }
}

inline Raster read_tiff_tags(const ImageFile& file, const TiffHandle& tiff) {
  check_tiff_compression(file, tiff);
  Raster raster{.height = tiff.tag<std::uint32_t>(TIFFTAG_IMAGELENGTH),
                .width = tiff.tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH),
                .channels = tiff.tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1),
                .bits = tiff.tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE, 1),
                .orientation = tiff.tag<std::uint16_t>(TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT)};
  raster.check_size(file);
  raster.model = tiff_color_model(file, tiff, raster.channels);

  const int format = tiff.tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  if (format > SAMPLEFORMAT_IEEEFP) file.unsupported("a TIFF of complex or untyped samples");
  if (format == SAMPLEFORMAT_INT) raster.format = SampleFormat::signed_integer;
  if (format == SAMPLEFORMAT_IEEEFP) raster.format = SampleFormat::floating;

  std::uint16_t extras = 0;
  std::uint16_t* meanings = nullptr;
  TIFFGetField(tiff.get(), TIFFTAG_EXTRASAMPLES, &extras, &meanings);
  const bool premultiplied = extras > 0 && meanings[0] == EXTRASAMPLE_ASSOCALPHA;
  if (!has_readable_tiff_samples(tiff, raster, premultiplied)) {
    constexpr std::array models{"grey", "grey", "palette", "colour", "colour", "CMYK"};
    constexpr std::array formats{"unsigned", "signed", "floating"};
    file.unsupported("a ", models.at(static_cast<std::size_t>(raster.model)), " TIFF of ", raster.channels, " x ",
                     raster.bits, "-bit ", formats.at(static_cast<std::size_t>(raster.format)), " samples",
                     premultiplied ? " with premultiplied alpha" : "");
  }
  if (premultiplied && raster.model == ColorModel::rgb && raster.channels > 3) {
    raster.model = ColorModel::premultiplied_rgb;
  }
  if (raster.model == ColorModel::palette) read_tiff_palette(tiff, raster);
  return raster;
}

}  // namespace samegrad::detail
