// Prints a line with a hash of some values, for check.sh to compare between builds.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdio>
#include <string>

#include "samegrad/samegrad.hpp"

namespace bits {

namespace sg = samegrad;

inline bool speaks = true;

class Line {
 public:
  explicit Line(std::string name) : name_(std::move(name)) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line() {
    if (speaks) std::printf("%016llx %s\n", static_cast<unsigned long long>(hash_), name_.c_str());
  }

  /// All NaNs are alike: processors differ in their sign.
  void add(double value) {
    hash_ = (hash_ ^ (value != value ? 1 : std::bit_cast<std::uint64_t>(value))) * 0x9E3779B97F4A7C15U;
    hash_ ^= hash_ >> 32;
  }
  template <class T>
  void add(const sg::Tensor<T>& x) {
    for (const T value : x.to_vector()) add(static_cast<double>(value));
  }
  void add(const sg::StateDict& state) {
    for (const std::string& key : state.keys()) {
      if (state.dtype(key) == sg::Dtype::float32) add(state.get<float>(key));
      if (state.dtype(key) == sg::Dtype::float64) add(state.get<double>(key));
    }
  }

 private:
  std::string name_;
  std::uint64_t hash_ = 1;
};

}  // namespace bits
