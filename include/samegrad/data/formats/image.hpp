// Reads a JPEG or PNG file, whatever its name says it is.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "samegrad/backend/cpu/scratch.hpp"
#include "samegrad/data/formats/stb_image.hpp"
#include "samegrad/io/host_array.hpp"
#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

inline constexpr Index max_image_bytes = Index{1} << 30;
inline constexpr Index max_image_pixels = Index{1} << 27;

/// stb_image skips the checksums, and would decode many damaged files to the wrong pixels.
inline void check_png_chunks(const InputFile& file, const std::uint8_t* bytes) {
  const auto word = [&](Index at) {
    return Index{bytes[at]} << 24 | Index{bytes[at + 1]} << 16 | Index{bytes[at + 2]} << 8 | Index{bytes[at + 3]};
  };
  constexpr Index last_chunk = 0x49454E44;  // "IEND"
  for (Index at = 8;; at += 12 + word(at)) {
    if (at + 12 > file.size() || at + 12 + word(at) > file.size()) file.fail("it is truncated: the PNG has no end");
    const auto checksum = static_cast<Index>(crc32(0, bytes + at + 4, static_cast<uInt>(4 + word(at))));
    if (checksum != word(at + 8 + word(at)))
      file.fail("it is damaged: the PNG chunk at byte ", at, " fails its checksum");
    if (word(at + 4) == last_chunk) return;
  }
}

/// RGB as uint8 [3, height, width].
inline HostArray read_image(const std::filesystem::path& path) {
  const InputFile file("data::load_image", path);
  const std::string start = file.read_up_to(0, 8);
  const bool png = start == "\x89PNG\r\n\x1a\n";
  if (!png && !start.starts_with("\xff\xd8\xff")) file.refuse("a JPEG or PNG image", "it starts as neither does");
  if (file.size() > max_image_bytes) file.fail("it has ", file.size(), " bytes, and the limit is ", max_image_bytes);
  const cpu::Scratch<std::uint8_t> bytes(file.size());
  file.read(0, file.size(), bytes.data());
  if (png) check_png_chunks(file, bytes.data());

  namespace stb = samegrad_detail_stb;
  const auto size = static_cast<int>(file.size());
  int width = 0;
  int height = 0;
  if (stb::stbi_info_from_memory(bytes.data(), size, &width, &height, nullptr) == 0) {
    file.fail("cannot decode it: its header is damaged, too large or of an unsupported kind");
  }
  const Index pixels = Index{width} * height;
  if (pixels > max_image_pixels)
    file.fail("it has ", width, " x ", height, " pixels, and the limit is ", max_image_pixels);
  const std::unique_ptr<std::uint8_t[], void (*)(void*)> rgb(
      stb::stbi_load_from_memory(bytes.data(), size, &width, &height, nullptr, 3), stb::stbi_image_free);
  if (!rgb) {
    const char* reason = stb::stbi_failure_reason();
    file.fail("cannot decode it, so it may be truncated or damaged: ", excerpt(reason != nullptr ? reason : ""));
  }

  HostArray out = HostArray::allocate(Dtype::uint8, {3, height, width});
  for (Index channel = 0; channel < 3; ++channel) {
    std::byte* plane = out.data + channel * pixels;
    const std::uint8_t* from = rgb.get() + channel;
    for (Index i = 0; i < pixels; ++i) plane[i] = std::byte{from[3 * i]};
  }
  return out;
}

}  // namespace samegrad::detail
