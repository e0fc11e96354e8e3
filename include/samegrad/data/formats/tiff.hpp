// Decodes the first image of a TIFF file with libtiff, from strips or tiles.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "samegrad/data/formats/tiff_tags.hpp"

namespace samegrad::detail {

/// Tiles may hang over the image's edges by this many bytes, and by three times the image's own.
inline constexpr Index max_tiff_overhang = Index{1} << 26;

class TiffReader {
 public:
  explicit TiffReader(const ImageFile& file) : file_(file), tiff_(file), raster_(read_tiff_tags(file, tiff_)) {
    const bool planar = tiff_.tag<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    planes_ = planar ? raster_.channels : 1;
    ycbcr_ = tiff_photometric(tiff_) == PHOTOMETRIC_YCBCR && raster_.channels == 3;
    if (ycbcr_ && !planar && tiff_compression(tiff_) == COMPRESSION_JPEG) {
      tiff_.check(TIFFSetField(tiff_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB) != 0);
      ycbcr_ = false;
    }
    measure_blocks();
    each_block([&](const Block& block) { check_stored(block); });
  }

  Raster read(ImagePart part) {
    if (part == ImagePart::header) return raster_;
    raster_.allocate();
    ycbcr_ ? read_ycbcr() : read_blocks();
    return raster_;
  }

 private:
  /// A strip or a tile.
  struct Block {
    std::uint32_t number;
    Index plane;
    Index top;
    Index left;
    Index rows;  // as stored: the last strip is short, and a tile never is
  };

  bool tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }

  void measure_blocks() {
    block_width_ = tiled() ? tiff_.tag<std::uint32_t>(TIFFTAG_TILEWIDTH) : raster_.width;
    block_height_ = tiled() ? tiff_.tag<std::uint32_t>(TIFFTAG_TILELENGTH)
                            : std::min<Index>(tiff_.tag<std::uint32_t>(TIFFTAG_ROWSPERSTRIP, ~0U), raster_.height);
    if (block_width_ == 0 || block_height_ == 0) file_.damaged("the TIFF's strips or tiles are empty");
    const auto covered = [](Index extent, Index block) { return (extent + block - 1) / block * block; };
    const Index room = 4 * raster_.pixels() + max_tiff_overhang / (raster_.channels * raster_.item());
    if (covered(raster_.width, block_width_) > room / covered(raster_.height, block_height_)) {
      file_.fail("its tiles of ", block_width_, " x ", block_height_, " are past the limit for an image of ",
                 raster_.width, " x ", raster_.height);
    }
  }

  template <class Function>
  void each_block(const Function& function) const {
    if (tiff_.tag<std::uint32_t>(TIFFTAG_IMAGEDEPTH) > 1 || tiff_.tag<std::uint32_t>(TIFFTAG_TILEDEPTH) > 1) {
      file_.unsupported("a TIFF of a volume");
    }
    std::uint32_t number = 0;
    for (Index plane = 0; plane < planes_; ++plane) {
      for (Index top = 0; top < raster_.height; top += block_height_) {
        const Index rows = tiled() ? block_height_ : std::min(block_height_, raster_.height - top);
        for (Index left = 0; left < raster_.width; left += block_width_) function({number++, plane, top, left, rows});
      }
    }
  }

  void check_stored(const Block& block) const {
    const std::uint64_t offset = TIFFGetStrileOffset(tiff_.get(), block.number);
    std::uint64_t length = TIFFGetStrileByteCount(tiff_.get(), block.number);
    if (offset == 0 || length == 0) file_.damaged("the TIFF has no data for strip or tile ", block.number);
    if (tiff_compression(tiff_) == COMPRESSION_NONE) {  // libtiff may have guessed the length from the file's size
      const auto rows = static_cast<std::uint32_t>(block.rows);
      length = tiled() ? TIFFTileSize64(tiff_.get()) : TIFFVStripSize64(tiff_.get(), rows);
    }
    constexpr std::uint64_t huge = std::uint64_t{1} << 61;
    file_.need(static_cast<Index>(std::min(offset, huge) + std::min(length, huge)));
  }

  void read_blocks() {
    const Index stride = (block_width_ * (raster_.channels / planes_) * raster_.bits + 7) / 8;
    std::vector<std::uint8_t> bytes(static_cast<std::size_t>(block_height_ * stride));
    const auto decode = tiled() ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    each_block([&](const Block& block) {
      tiff_.check(decode(tiff_.get(), block.number, bytes.data(), block.rows * stride) == block.rows * stride);
      for (Index y = 0; y < std::min(block.rows, raster_.height - block.top); ++y) {
        place_row(block, y, bytes.data() + y * stride);
      }
    });
  }

  void place_row(const Block& block, Index y, const std::uint8_t* from) const {
    const Index item = raster_.item();
    const Index count = std::min(block_width_, raster_.width - block.left) * raster_.channels / planes_;
    std::uint8_t* to = raster_.row(block.top + y) + (block.left * raster_.channels + block.plane) * item;
    if (raster_.bits % 8 != 0) {
      for (Index i = 0; i < count; ++i) {
        const unsigned value = packed_sample(from, i, raster_.bits);
        for (Index b = 0; b < item; ++b) *to++ = static_cast<std::uint8_t>(value >> 8 * b);
      }
    } else if (planes_ == 1) {
      std::copy_n(from, count * item, to);
    } else {
      for (Index i = 0; i < count; ++i) std::copy_n(from + i * item, item, to + i * planes_ * item);
    }
  }

  /// libtiff undoes the subsampling and converts the colours only on its way to RGBA.
  void read_ycbcr() {
    std::vector<std::uint32_t> rgba(static_cast<std::size_t>(raster_.pixels()));
    // To ask for the file's own orientation is to leave the rows as they are stored.
    tiff_.check(TIFFReadRGBAImageOriented(tiff_.get(), static_cast<std::uint32_t>(raster_.width),
                                          static_cast<std::uint32_t>(raster_.height), rgba.data(), raster_.orientation,
                                          1) != 0);
    for (std::size_t i = 0; i < rgba.size(); ++i) std::memcpy(raster_.row(0) + 3 * i, &rgba[i], 3);
  }

  const ImageFile& file_;
  TiffHandle tiff_;
  Raster raster_;
  Index planes_ = 1;
  bool ycbcr_ = false;
  Index block_width_ = 0;
  Index block_height_ = 0;
};

inline Raster read_tiff(ImageFile& file, ImagePart part) { return TiffReader(file).read(part); }

}  // namespace samegrad::detail
