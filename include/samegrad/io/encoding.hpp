// The ways in which files store numbers.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "samegrad/core/layout.hpp"
#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

static_assert(std::endian::native == std::endian::little, "samegrad: files need a little-endian machine");

struct Encoding {
  std::string_view name;   // in safetensors
  std::string_view numpy;  // a kind (boolean, unsigned, integer or floating) and a size
  Index item;
  Dtype dtype;  // the one that holds its values
  bool native;  // the bytes are those of `dtype`

  bool is_signed() const { return name.front() == 'I'; }
};

inline constexpr std::array<Encoding, 13> encodings{{
    {"F32", "f4", 4, Dtype::float32, true},
    {"F64", "f8", 8, Dtype::float64, true},
    {"F16", "f2", 2, Dtype::float16, true},
    {"BF16", "", 2, Dtype::bfloat16, true},
    {"I64", "i8", 8, Dtype::int64, true},
    {"I32", "i4", 4, Dtype::int32, true},
    {"U8", "u1", 1, Dtype::uint8, true},
    {"BOOL", "b1", 1, Dtype::boolean, true},
    {"I8", "i1", 1, Dtype::int32, false},
    {"I16", "i2", 2, Dtype::int32, false},
    {"U16", "u2", 2, Dtype::int32, false},
    {"U32", "u4", 4, Dtype::int64, false},
    {"U64", "u8", 8, Dtype::int64, false},
}};

/// The table starts with the native encodings, in the order of `Dtype`.
inline const Encoding& encoding_of(Dtype dtype) { return encodings.at(static_cast<std::size_t>(dtype)); }

/// Null if no encoding has that value in that column of the table.
inline const Encoding* find_encoding(std::string_view Encoding::*column, std::string_view value) {
  for (const Encoding& encoding : encodings) {
    if (!value.empty() && encoding.*column == value) return &encoding;
  }
  return nullptr;
}

/// An array as a file's header describes it.
struct StoredArray {
  std::string label;  // what messages call it
  const Encoding* encoding = nullptr;
  bool big_endian = false;
  Shape shape;
  Index offset = 0;  // of its first byte in the file

  Index bytes() const { return shape.numel() * encoding->item; }

  /// Throws unless a tensor can have the shape, so that `bytes` never overflows.
  void add_extent(const InputFile& file, std::uint64_t extent) {
    if (shape.rank() == max_rank) file.fail(label, " has more than ", max_rank, " dimensions");
    std::uint64_t room = (std::uint64_t{1} << 60) - 1;
    for (const Index earlier : shape) room /= static_cast<std::uint64_t>(std::max<Index>(earlier, 1));
    if (extent > room) file.fail(label, " has too many elements: ", shape, " times ", extent, " reaches 2^60");
    shape.push_back(static_cast<Index>(extent));
  }
};

/// The unsigned number in up to 8 bytes.
inline std::uint64_t little_endian(const void* from, Index bytes) {
  std::uint64_t value = 0;
  std::memcpy(&value, from, static_cast<std::size_t>(bytes));
  return value;
}

inline void reverse_bytes(std::byte* elements, Index count, Index item) {
  for (Index i = 0; item > 1 && i < count; ++i) std::reverse(elements + i * item, elements + (i + 1) * item);
}

}  // namespace samegrad::detail
