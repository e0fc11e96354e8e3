// An image file's bytes, fetched as they are asked for, so that a header can be checked without reading the pixels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "samegrad/io/encoding.hpp"
#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

inline constexpr Index max_image_bytes = Index{1} << 30;

inline const std::uint8_t* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

/// A view that it gives lasts until the next call, or for good once `whole` has been called.
class ImageFile : public InputFile {
 public:
  ImageFile(const char* op, std::filesystem::path path) : InputFile(op, std::move(path)) {
    if (size() > max_image_bytes) fail("it has ", size(), " bytes, and the limit is ", max_image_bytes);
  }

  void need(Index end) const {
    if (end > size()) fail("it is truncated: it has ", size(), " bytes, and needs at least ", end);
  }

  /// At least `count` bytes from `at` on. Throws if the file ends first.
  SG_DETAIL_OUTLINE std::string_view from(Index at, Index count = 1) {
    need(at + count);
    if (at < start_ || at + count > start_ + std::ssize(window_)) {
      window_ = read_up_to(at, std::max<Index>(count, 4096));
      start_ = at;
    }
    return std::string_view(window_).substr(static_cast<std::size_t>(at - start_));
  }

  std::string_view whole() { return from(0, size()); }

  bool has(Index at, std::string_view bytes) {
    return at >= 0 && at + std::ssize(bytes) <= size() && from(at, std::ssize(bytes)).starts_with(bytes);
  }

  bool ends_with(std::string_view bytes) { return has(size() - std::ssize(bytes), bytes); }

  /// The unsigned number in up to 4 bytes, in either byte order.
  Index little(Index at, Index count) { return static_cast<Index>(little_endian(from(at, count).data(), count)); }
  Index big(Index at, Index count) {
    const std::uint8_t* bytes = unsigned_bytes(from(at, count));
    Index value = 0;
    for (Index i = 0; i < count; ++i) value = value << 8 | bytes[i];
    return value;
  }

  template <class... Parts>
  [[noreturn]] void damaged(Parts... parts) const {
    fail("it is damaged: ", parts...);
  }

  /// For a sound file of a kind that has no decoder. The parts name the kind.
  template <class... Parts>
  [[noreturn]] void unsupported(Parts... parts) const {
    fail("it is ", parts..., ", which cannot be read; convert it");
  }

 private:
  std::string window_;
  Index start_ = 0;
};

}  // namespace samegrad::detail
