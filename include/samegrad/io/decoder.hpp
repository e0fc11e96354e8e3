// Converts the numbers in a file to the dtype of a tensor.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "samegrad/io/encoding.hpp"
#include "samegrad/io/host_array.hpp"

namespace samegrad::detail {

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
        const double number = floating(from);
        to[i] = static_cast<T>(number);
        if (std::isinf(static_cast<double>(to[i])) && !std::isinf(number)) does_not_fit(text(number));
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
