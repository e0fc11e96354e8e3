// Hashes that tell whether two sets of values are the same. They are never stored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "samegrad/core/shape.hpp"

namespace samegrad::detail {

/// Of a few numbers and some text, in order.
class Fingerprint {
 public:
  Fingerprint& add(std::uint64_t number) {
    value_ = (value_ ^ number) * 0x9E3779B97F4A7C15U;
    value_ = (value_ ^ (value_ >> 29)) + 1;
    return *this;
  }
  Fingerprint& add(Index number) { return add(static_cast<std::uint64_t>(number)); }
  Fingerprint& add(int number) { return add(Index{number}); }
  Fingerprint& add(double number) { return add(bits_as<std::uint64_t>(number)); }
  Fingerprint& add(std::string_view characters) {
    for (const char c : characters) add(c);
    return *this;
  }
  Fingerprint& add(const Shape& shape) {
    for (const Index extent : shape) add(extent);
    return add(shape.rank());
  }
  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0xcbf29ce484222325U;
};

/// The digest of many elements is the sum of these terms, so they can be taken in any order. A change to one element
/// of up to 32 bits always changes it. All NaNs count as one, since ranks that add them may get different signs.
template <class Word>
SG_HOST_DEVICE SG_DETAIL_INLINE std::uint32_t digest_term(Word bits, Word infinity, std::uint32_t position) {
  const auto magnitude = static_cast<Word>(static_cast<Word>(bits << 1) >> 1);
  const Word plain = magnitude > infinity ? static_cast<Word>(infinity + 1) : bits;
  auto term = static_cast<std::uint32_t>(plain) + position * 0x9E3779B9U;
  if constexpr (sizeof(Word) == 8) term = term * 0x846CA68BU + static_cast<std::uint32_t>(plain >> 32);
  term = (term ^ (term >> 16)) * 0x7FEB352DU;
  return term ^ (term >> 15);
}

/// Elements that lie side by side.
struct DigestInput {
  DigestInput() = default;
  DigestInput(const void* first, Index elements, Dtype dtype)
      : data(first),
        count(elements),
        item(static_cast<int>(size_of(dtype))),
        infinity(dtype == Dtype::float32    ? 0x7f800000U
                 : dtype == Dtype::float64  ? 0x7ff0000000000000U
                 : dtype == Dtype::float16  ? 0x7c00U
                 : dtype == Dtype::bfloat16 ? 0x7f80U
                                            : UINT64_MAX) {}

  const void* data = nullptr;
  Index count = 0;
  int item = 1;
  std::uint64_t infinity = 0;  // its bits; for integers, more than any magnitude
};

/// For a GPU: adds to `sum` the digest of every `step`-th element from `first`, with positions counted from `salt`.
struct DigestTask {
  DigestInput input;
  Index first;
  Index step;
  std::uint32_t salt;
  std::uint32_t* sum;
};

inline constexpr std::size_t most_digest_tasks = 64;

template <class Word>
std::uint32_t digest_words(const DigestInput& in) {
  constexpr int width = 32;  // a fixed trip count is what -O2 will vectorise
  const auto term = [&](Index i, std::uint32_t position) {
    Word bits;
    std::memcpy(&bits, static_cast<const std::byte*>(in.data) + i * Index{sizeof bits}, sizeof bits);
    return digest_term(bits, static_cast<Word>(in.infinity), position);
  };
  std::uint32_t lanes[width] = {};
  Index i = 0;
  for (; i + width <= in.count; i += width) {
    for (std::uint32_t j = 0; j < width; ++j) lanes[j] += term(i + j, static_cast<std::uint32_t>(i) + j);
  }
  std::uint32_t sum = 0;
  for (; i < in.count; ++i) sum += term(i, static_cast<std::uint32_t>(i));
  for (const std::uint32_t lane : lanes) sum += lane;
  return sum;
}

/// Of elements in host memory.
SG_DETAIL_COMPILED std::uint32_t digest_of(const DigestInput& in) {
  if (in.item == 4) return digest_words<std::uint32_t>(in);
  if (in.item == 8) return digest_words<std::uint64_t>(in);
  return in.item == 2 ? digest_words<std::uint16_t>(in) : digest_words<std::uint8_t>(in);
}

}  // namespace samegrad::detail
