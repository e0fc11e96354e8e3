// Decodes PNG with libpng.
#pragma once

#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <new>
#include <string_view>

#include "samegrad/data/formats/raster.hpp"

namespace samegrad::detail {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// Fills the samples and the palette. Gives what went wrong, or null.
  SG_DETAIL_OUTLINE const char* decode(Raster& raster) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) return message_.data();
    read(raster);
    return nullptr;
  }

 private:
  // An error jumps out of this, so nothing here may have a destructor.
  SG_DETAIL_OUTLINE void read(Raster& raster) {
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    // Text and colour profiles change no pixel, and may unpack to any size. They are skipped, and so need no limit.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_chunk_malloc_max(png_, 0);
    png_read_info(png_, info_);

    png_colorp colors = nullptr;
    int count = 0;
    png_get_PLTE(png_, info_, &colors, &count);
    std::transform(colors, colors + count, raster.palette.begin(), [](png_color color) {
      return std::array{color.red, color.green, color.blue};
    });

    png_set_packing(png_);
    png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    for (int pass = 0; pass < passes; ++pass) {
      for (Index y = 0; y < raster.height; ++y) png_read_row(png_, raster.row(y), nullptr);
    }
    png_read_end(png_, nullptr);
  }

  static void on_read(png_structp png, png_bytep to, std::size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "a chunk runs past the end of the file");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
  }

  [[noreturn]] static void on_error(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngDecoder*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }

  /// Once it has the last row, libpng only warns of a wrong checksum over the pixels.
  static void on_warning(png_structp png, png_const_charp message) {
    if (std::strstr(message, "incorrect data check") != nullptr) on_error(png, message);
  }

  std::string_view rest_;
  std::array<char, 200> message_{};
  png_structp png_;
  png_infop info_;
};

inline Raster read_png_header(ImageFile& file) {
  file.need(33);
  if (file.has(12, "CgBI")) file.unsupported("a PNG in Apple's CgBI variant");
  if (!file.has(12, "IHDR")) file.damaged("the PNG does not start with its header");
  Raster raster{.height = file.big(20, 4), .width = file.big(16, 4), .bits = static_cast<int>(file.big(24, 1))};
  raster.check_size(file);
  if (raster.bits < 1 || raster.bits > 16) file.damaged("the PNG's header says ", raster.bits, " bits");
  const Index type = file.big(25, 1);
  if (type == PNG_COLOR_TYPE_PALETTE) {
    raster.model = ColorModel::palette;
  } else if ((type & PNG_COLOR_MASK_COLOR) == 0) {
    raster.model = ColorModel::gray;
  }
  raster.channels = (raster.model == ColorModel::rgb ? 3 : 1) + ((type & PNG_COLOR_MASK_ALPHA) != 0 ? 1 : 0);
  return raster;
}

inline Raster read_png(ImageFile& file, ImagePart part) {
  if (part == ImagePart::pixels) file.whole();
  Raster raster = read_png_header(file);
  if (!file.ends_with("IEND\xae\x42\x60\x82")) {  // it is cut short, or something follows its last chunk
    for (Index at = 8, last = 0; !file.has(last + 4, "IEND"); file.need(at)) {
      last = at;
      at += 12 + file.big(at, 4);
    }
  }
  if (part == ImagePart::header) return raster;

  raster.allocate();
  PngDecoder decoder(file.whole());
  if (const char* problem = decoder.decode(raster)) file.damaged(excerpt(problem));
  return raster;
}

}  // namespace samegrad::detail
