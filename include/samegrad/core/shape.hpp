// A short list of 64-bit integers, kept inline: extents, strides or dimension numbers.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "samegrad/core/config.hpp"
#include "samegrad/core/dtype.hpp"
#include "samegrad/core/error.hpp"

namespace samegrad {
namespace detail {

inline constexpr int max_rank = 8;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

}  // namespace detail

/// Up to 8 extents or dimension numbers, written `{2, n, 3}` with integers of any type.
class Shape {
 public:
  using value_type = std::int64_t;

  Shape() = default;
  template <detail::Integer First, detail::Integer... Rest>
  Shape(First first, Rest... rest)  // NOLINT(google-explicit-constructor)
      : values_{static_cast<std::int64_t>(first), static_cast<std::int64_t>(rest)...}, size_(1 + sizeof...(Rest)) {
    static_assert(sizeof...(Rest) < detail::max_rank, "samegrad: a tensor has at most 8 dimensions");
  }
  template <detail::Integer I>
  Shape(const std::vector<I>& values) {  // NOLINT(google-explicit-constructor)
    for (const I value : values) push_back(static_cast<std::int64_t>(value));
  }

  SG_HOST_DEVICE std::size_t size() const { return static_cast<std::size_t>(size_); }
  /// `size()` as an `int`.
  SG_HOST_DEVICE int rank() const { return size_; }
  bool empty() const { return size_ == 0; }
  template <std::integral I>
  SG_HOST_DEVICE std::int64_t& operator[](I i) {
    return values_[i];
  }
  template <std::integral I>
  SG_HOST_DEVICE std::int64_t operator[](I i) const {
    return values_[i];
  }
  std::int64_t back() const { return values_[size_ - 1]; }
  std::int64_t* begin() { return values_; }
  std::int64_t* end() { return values_ + size_; }
  const std::int64_t* begin() const { return values_; }
  const std::int64_t* end() const { return values_ + size_; }

  /// The product of the entries.
  SG_HOST_DEVICE std::int64_t numel() const {
    std::uint64_t product = 1;
    for (int d = 0; d < size_; ++d) product *= static_cast<std::uint64_t>(values_[d]);
    return static_cast<std::int64_t>(product);
  }

  /// Throws past 8 entries, as `insert` does.
  void push_back(std::int64_t value) {
    if (size_ == detail::max_rank) detail::fail("shape", "a tensor has at most ", detail::max_rank, " dimensions");
    values_[size_++] = value;
  }
  void insert(int position, std::int64_t value) {
    push_back(0);
    for (int d = size_ - 1; d > position; --d) values_[d] = values_[d - 1];
    values_[position] = value;
  }
  void erase(int position) {
    for (int d = position + 1; d < size_; ++d) values_[d - 1] = values_[d];
    --size_;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.size_ != b.size_) return false;
    for (int d = 0; d < a.size_; ++d) {
      if (a.values_[d] != b.values_[d]) return false;
    }
    return true;
  }

  SG_DETAIL_OUTLINE friend std::string to_string(const Shape& shape) {
    std::string out = "[";
    for (int d = 0; d < shape.size_; ++d) out += detail::text(d == 0 ? "" : ", ", shape.values_[d]);
    return out + "]";
  }
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

 private:
  std::int64_t values_[detail::max_rank]{};  // std::array's members are host functions to nvcc
  int size_ = 0;
};

}  // namespace samegrad
