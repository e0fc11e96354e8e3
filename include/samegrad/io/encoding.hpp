// The ways in which files store numbers, and their conversion to the dtypes of tensors.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/core/layout.hpp"
#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

static_assert(std::endian::native == std::endian::little, "samegrad: files need a little-endian machine");

/// Row-major elements in host memory: what readers give and writers take.
struct HostArray {
  Dtype dtype = Dtype::float32;
  Shape shape;
  Ref<Storage> storage;
  std::byte* data = nullptr;

  static HostArray allocate(Dtype dtype, const Shape& shape) {
    HostArray out{dtype, shape, {}};
    out.storage = cpu::allocate(static_cast<std::size_t>(out.bytes()));
    out.data = out.storage->data();
    return out;
  }

  Index item() const { return static_cast<Index>(size_of(dtype)); }
  Index bytes() const { return shape.numel() * item(); }
};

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

/// Fills an array from a file's bytes. Floating values are rounded, and integers must keep their value.
class Decoder {
 public:
  Decoder(const InputFile& file, const StoredArray& stored, Dtype dtype) : file_(file), stored_(stored) {
    if (is_floating(stored.encoding->dtype) && !is_floating(dtype)) {
      file.fail(stored.label, " holds ", stored.encoding->dtype, " values, which do not load as ", dtype);
    }
    out_ = HostArray::allocate(dtype, stored.shape);
  }

  const HostArray& result() const { return out_; }

  /// Whether the bytes need no conversion, and so can be read straight into the result.
  bool in_place() const { return stored_.encoding->native && stored_.encoding->dtype == out_.dtype; }
  std::byte* next() const { return out_.data + done_ * out_.item(); }

  /// Takes the next whole elements, at any alignment, and may overwrite them.
  SG_DETAIL_OUTLINE void add(std::byte* from, Index bytes) {
    const Encoding& encoding = *stored_.encoding;
    const Index count = bytes / encoding.item;
    if (stored_.big_endian) reverse_bytes(from, count, encoding.item);
    if (encoding.dtype == Dtype::boolean) {  // any other byte in a bool is undefined behaviour
      for (Index i = 0; i < count; ++i) from[i] = std::byte{from[i] != std::byte{}};
    }
    if (in_place()) {
      std::memmove(next(), from, static_cast<std::size_t>(bytes));
    } else {
      visit_dtype(out_.dtype,
                  [&]<class T>(std::type_identity<T>) { convert(from, count, reinterpret_cast<T*>(next())); });
    }
    done_ += count;
  }

 private:
  template <class T>
  void convert(const std::byte* from, Index count, T* to) const {
    const Encoding& encoding = *stored_.encoding;
    for (Index i = 0; i < count; ++i, from += encoding.item) {
      if (is_floating(encoding.dtype)) {
        to[i] = static_cast<T>(floating(from));
        continue;
      }
      const Index value = integer(from);
      to[i] = static_cast<T>(value);
      const bool overflows = Floating<T> && !(std::abs(static_cast<double>(to[i])) < 0x1p63);
      if (overflows || static_cast<Index>(to[i]) != value) does_not_fit(text(value));
    }
  }

  template <class T>
  static T unaligned(const std::byte* from) {
    T value;
    std::memcpy(static_cast<void*>(&value), from, sizeof value);
    return value;
  }

  double floating(const std::byte* from) const {
    // clang-format off
    switch (stored_.encoding->dtype) {
      case Dtype::float64: return unaligned<double>(from);
      case Dtype::float32: return unaligned<float>(from);
      case Dtype::float16: return unaligned<f16>(from);
      default: return unaligned<bf16>(from);
    }
    // clang-format on
  }

  Index integer(const std::byte* from) const {
    const Encoding& encoding = *stored_.encoding;
    std::uint64_t bits = 0;
    for (Index b = 0; b < encoding.item; ++b) bits |= std::to_integer<std::uint64_t>(from[b]) << (8 * b);
    const Index spare = 64 - 8 * encoding.item;
    if (encoding.is_signed()) return static_cast<Index>(bits << spare) >> spare;
    if (bits >> 63 != 0) does_not_fit(text(bits));
    return static_cast<Index>(bits);
  }

  [[noreturn]] void does_not_fit(const std::string& value) const {
    file_.fail(stored_.label, " holds ", value, ", which does not fit in ", out_.dtype);
  }

  const InputFile& file_;
  const StoredArray& stored_;
  HostArray out_;
  Index done_ = 0;
};

/// The caller has checked that the file is long enough, so a false header cannot make this allocate.
inline HostArray read_array(const InputFile& file, const StoredArray& stored, Dtype dtype) {
  Decoder decoder(file, stored, dtype);
  std::vector<std::byte> buffer(
      static_cast<std::size_t>(decoder.in_place() ? 0 : std::min(stored.bytes(), file_chunk)));
  for (Index done = 0; done < stored.bytes(); done += file_chunk) {
    const Index bytes = std::min(stored.bytes() - done, file_chunk);
    std::byte* landing = decoder.in_place() ? decoder.next() : buffer.data();
    file.read(stored.offset + done, bytes, landing);
    decoder.add(landing, bytes);
  }
  return decoder.result();
}

}  // namespace samegrad::detail
