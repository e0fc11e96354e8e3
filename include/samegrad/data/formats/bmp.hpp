// Decodes BMP: 1 to 32 bits a pixel, plain, run-length coded or with bit masks, under any Windows or OS/2 header.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "samegrad/data/formats/raster.hpp"

namespace samegrad::detail {

class BmpReader {
 public:
  explicit BmpReader(ImageFile& file) : file_(file), header_size_(file.little(14, 4)) {
    constexpr std::array<Index, 8> sizes{12, 16, 40, 52, 56, 64, 108, 124};
    if (std::find(sizes.begin(), sizes.end(), header_size_) == sizes.end()) {
      file.unsupported("a BMP with a header of ", header_size_, " bytes");
    }
    const bool oldest = header_size_ == 12;
    const Index height = oldest ? file.little(20, 2) : static_cast<std::int32_t>(file.little(22, 4));
    top_down_ = height < 0;
    raster_.height = top_down_ ? -height : height;
    raster_.width = file.little(18, oldest ? 2 : 4);
    raster_.check_size(file);
    depth_ = static_cast<int>(file.little(oldest ? 24 : 28, 2));
    compression_ = header_size_ < 40 ? plain : file.little(30, 4);
    check_kind();
    stride_ = (raster_.width * depth_ + 31) / 32 * 4;
    offset_ = file.little(10, 4);
    const Index tables_end = depth_ <= 8 ? read_palette() : read_masks();
    if (offset_ == 0 || offset_ == 14 + header_size_) offset_ = tables_end;  // some writers do not count the tables
    if (offset_ < tables_end) file.damaged("the BMP's pixels start inside its header");
  }

  Raster read(ImagePart part) {
    if (compression_ == rle8 || compression_ == rle4) {
      read_runs(part);  // nothing less shows whether they are all there
      return raster_;
    }
    file_.need(offset_ + (raster_.height - 1) * stride_ + (raster_.width * depth_ + 7) / 8);
    if (part == ImagePart::header) return raster_;
    raster_.allocate();
    const std::uint8_t* pixels = unsigned_bytes(file_.whole()) + offset_;
    for (Index y = 0; y < raster_.height; ++y) read_row(pixels + y * stride_, row(y));
    return raster_;
  }

 private:
  static constexpr Index plain = 0;
  static constexpr Index rle8 = 1;
  static constexpr Index rle4 = 2;
  static constexpr Index bit_fields = 3;
  static constexpr Index alpha_bit_fields = 6;

  /// Where one channel lies in a pixel, and the byte that each of its values becomes.
  struct Field {
    int shift = 0;
    std::uint32_t largest = 0;
    std::array<std::uint8_t, 256> bytes{};
  };

  bool has_masks() const { return compression_ == bit_fields || compression_ == alpha_bit_fields; }
  std::uint8_t* row(Index y) const { return raster_.row(top_down_ ? y : raster_.height - 1 - y); }

  void check_kind() const {
    const bool direct = depth_ == 16 || depth_ == 24 || depth_ == 32;
    if (compression_ == 4 || compression_ == 5) file_.unsupported("a BMP that wraps a JPEG or PNG");
    if (!direct && depth_ != 1 && depth_ != 2 && depth_ != 4 && depth_ != 8) {
      file_.unsupported("a BMP of ", depth_, " bits a pixel");
    }
    if (compression_ != plain && !(compression_ == rle8 && depth_ == 8) && !(compression_ == rle4 && depth_ == 4) &&
        !(has_masks() && direct)) {
      file_.unsupported("a BMP of ", depth_, " bits a pixel with compression ", compression_);
    }
  }

  /// Gives the place at which it ends.
  Index read_palette() {
    raster_.channels = 1;
    raster_.model = ColorModel::palette;
    const Index start = 14 + header_size_;
    const Index entry = header_size_ == 12 ? 3 : 4;
    Index count = header_size_ < 40 ? 0 : file_.little(46, 4);
    if (count == 0) count = Index{1} << depth_;
    if (offset_ > start) count = std::min(count, (offset_ - start) / entry);
    for (Index i = 0; i < std::min<Index>(count, 256); ++i) {
      const std::uint8_t* color = unsigned_bytes(file_.from(start + i * entry, 3));
      raster_.palette[static_cast<std::size_t>(i)] = {color[2], color[1], color[0]};
    }
    return start + count * entry;
  }

  /// Gives the place at which they end.
  Index read_masks() {
    using Masks = std::array<Index, 4>;
    Masks masks = depth_ == 16 ? Masks{0x7C00, 0x3E0, 0x1F} : Masks{0xFF0000, 0xFF00, 0xFF};
    const Index count = !has_masks() ? 0 : header_size_ >= 56 || compression_ == alpha_bit_fields ? 4 : 3;
    for (Index c = 0; c < count; ++c) masks[static_cast<std::size_t>(c)] = file_.little(54 + 4 * c, 4);
    if (depth_ == 32 && masks == Masks{}) masks = {0xFF0000, 0xFF00, 0xFF, 0xFF000000};
    raster_.channels = masks[3] != 0 && masks[3] >> depth_ == 0 ? 4 : 3;

    Index taken = ~Index{0} << depth_;
    for (std::size_t c = 0; c < static_cast<std::size_t>(raster_.channels); ++c) {
      if (masks[c] == 0 || (masks[c] & taken) != 0) file_.damaged("the BMP's bit masks are empty or overlap");
      taken |= masks[c];
      Field& field = fields_[c];
      field.shift = std::countr_zero(static_cast<std::uint32_t>(masks[c]));
      field.largest = static_cast<std::uint32_t>(masks[c] >> field.shift);
      if (field.largest > 255 || !std::has_single_bit(field.largest + 1)) {
        file_.unsupported("a BMP with masks of more than 8 bits, or with gaps");
      }
      for (std::uint32_t value = 0; value <= field.largest; ++value) {
        field.bytes[value] = static_cast<std::uint8_t>(value * 255 / field.largest);
      }
    }
    return std::max(14 + header_size_, count == 0 ? 0 : 54 + 4 * count);
  }

  void read_row(const std::uint8_t* from, std::uint8_t* to) const {
    for (Index x = 0; x < raster_.width; ++x) {
      if (depth_ <= 8) {
        *to++ = static_cast<std::uint8_t>(packed_sample(from, x, depth_));
        continue;
      }
      std::uint32_t pixel = 0;
      for (int bit = 0; bit < depth_; bit += 8) pixel |= std::uint32_t{*from++} << bit;
      for (std::size_t c = 0; c < static_cast<std::size_t>(raster_.channels); ++c) {
        *to++ = fields_[c].bytes[pixel >> fields_[c].shift & fields_[c].largest];
      }
    }
  }

  /// Pixels that the runs jump over have index 0.
  void read_runs(ImagePart part) {
    file_.whole();
    if (part == ImagePart::pixels) {
      raster_.allocate();
      std::fill(raster_.row(0), raster_.row(raster_.height), 0);
    }
    Index at = offset_;
    const auto next_byte = [&] { return file_.little(at++, 1); };
    for (Index x = 0, y = 0; y * raster_.width + std::min(x, raster_.width) < raster_.pixels();) {
      const Index repeats = next_byte();
      const Index code = next_byte();
      if (repeats > 0 || code > 2) {  // one byte again and again, or `code` pixels as they are
        const Index count = repeats > 0 ? repeats : code;
        const Index length = repeats > 0 ? 1 : (count * depth_ + 7) / 8;
        const std::uint8_t* from = unsigned_bytes(file_.from(repeats > 0 ? at - 1 : at, length));
        // Some writers encode a row's padding too.
        if (x + count > stride_ * 8 / depth_) file_.damaged("a run of the BMP passes the end of its row");
        for (Index i = 0; part == ImagePart::pixels && i < count && x + i < raster_.width; ++i) {
          row(y)[x + i] = static_cast<std::uint8_t>(packed_sample(from, repeats > 0 ? i % (8 / depth_) : i, depth_));
        }
        x += count;
        if (repeats == 0) at += length + length % 2;
      } else if (code == 0) {
        x = 0;
        ++y;
      } else if (code == 2) {
        x += next_byte();
        y += next_byte();
        if (x > raster_.width) file_.damaged("a jump of the BMP passes the end of its row");
      } else {
        file_.fail("it is truncated or damaged: the BMP's runs end in row ", y, " of ", raster_.height);
      }
    }
  }

  ImageFile& file_;
  Index header_size_;
  Raster raster_;
  bool top_down_ = false;
  int depth_ = 0;
  Index compression_ = plain;
  Index stride_ = 0;
  Index offset_ = 0;
  std::array<Field, 4> fields_{};
};

inline Raster read_bmp(ImageFile& file, ImagePart part) { return BmpReader(file).read(part); }

}  // namespace samegrad::detail
