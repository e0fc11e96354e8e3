// What every image decoder gives: the samples as the file stores them, and what they mean.
#pragma once

#include <array>
#include <cstdint>

#include "samegrad/data/formats/image_file.hpp"
#include "samegrad/io/host_array.hpp"

namespace samegrad::detail {

inline constexpr Index max_image_pixels = Index{1} << 27;

/// How far a decoder goes. With `header` it gives no samples, and throws for what it can tell without them.
enum class ImagePart { header, pixels };

/// What the first channels mean. Any others are alpha, or unspecified.
enum class ColorModel { gray, inverted_gray, palette, rgb, premultiplied_rgb, cmyk };

enum class SampleFormat { unsigned_integer, signed_integer, floating };

struct Raster {
  Index height = 0;
  Index width = 0;
  Index channels = 0;
  ColorModel model = ColorModel::rgb;
  int bits = 8;  // of a sample in the file; here it is widened to whole bytes
  SampleFormat format = SampleFormat::unsigned_integer;
  int orientation = 1;  // as TIFF numbers them
  std::array<std::array<std::uint8_t, 3>, 256> palette{};
  HostArray samples{};  // the bytes of [height, width, channels]

  Index pixels() const { return height * width; }
  Index item() const { return (bits + 7) / 8; }
  Index row_bytes() const { return width * channels * item(); }
  std::uint8_t* row(Index y) const { return reinterpret_cast<std::uint8_t*>(samples.data) + y * row_bytes(); }

  void check_size(const ImageFile& file) const {
    if (width < 1 || height < 1) file.damaged("its header says ", width, " x ", height, " pixels");
    if (width > max_image_pixels / height) {
      file.fail("it has ", width, " x ", height, " pixels, and the limit is ", max_image_pixels);
    }
  }

  void allocate() { samples = HostArray::allocate(Dtype::uint8, {height, row_bytes()}); }

  /// Calls `function` with a pointer to the samples, of their own type.
  template <class Function>
  void visit(const Function& function) const {
    const auto as = [&]<class S>(S) { function(reinterpret_cast<const S*>(samples.data)); };
    const bool is_signed = format == SampleFormat::signed_integer;
    if (format == SampleFormat::floating) return as(float{});
    if (item() == 4) return is_signed ? as(std::int32_t{}) : as(std::uint32_t{});
    if (item() == 2) return is_signed ? as(std::int16_t{}) : as(std::uint16_t{});
    return is_signed ? as(std::int8_t{}) : as(std::uint8_t{});
  }
};

/// Sample `i` of a row that packs them in up to 12 bits each, with the highest bit first.
inline unsigned packed_sample(const std::uint8_t* row, Index i, int bits) {
  const Index last = (i + 1) * bits - 1;
  const unsigned pair = unsigned{row[i * bits / 8]} << 8 | row[last / 8];
  return pair >> (7 - last % 8) & ((1U << bits) - 1);
}

}  // namespace samegrad::detail
