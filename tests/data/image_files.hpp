// Image files for the tests: those that tools/fixtures/images.py draws, and PNGs of given values.
#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "io/folder.hpp"

namespace test {

inline std::filesystem::path image_fixture(const std::string& name) {
  return std::filesystem::path(SG_TEST_FIXTURES) / "images" / name;
}

inline std::string image_bytes(const std::string& name) { return read_file(image_fixture(name)); }

inline std::string big_endian(std::size_t value, int bytes) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(value >> 8 * bytes);
  return out;
}

inline std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size(), 4) + body +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()), 4);
}

/// The zlib stream of a PNG of one row.
inline std::string png_row(const std::vector<std::size_t>& values, int bits) {
  std::string row(1, '\0');
  for (const std::size_t value : values) row += big_endian(value, bits / 8);
  uLongf length = compressBound(row.size());
  std::string stream(length, '\0');
  compress(reinterpret_cast<Bytef*>(stream.data()), &length, reinterpret_cast<const Bytef*>(row.data()), row.size());
  return stream.substr(0, length);
}

/// A PNG of one row, with those chunks between its header and its end.
inline std::string png_of(std::size_t width, int bits, char color_type, const std::string& chunks) {
  const std::string header = big_endian(width, 4) + big_endian(1, 4) + static_cast<char>(bits) + color_type;
  return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", header + std::string(3, '\0')) + chunks + png_chunk("IEND", "");
}

inline std::string depth_png(const std::vector<std::size_t>& values) {
  return png_of(values.size(), 16, 0, png_chunk("IDAT", png_row(values, 16)));
}

}  // namespace test
