// The entry point that every fuzzer shares. A reader may throw `samegrad::Error`; anything else is a finding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "io/folder.hpp"
#include "samegrad/core/dtype.hpp"
#include "samegrad/core/error.hpp"

namespace fuzz {

/// Each fuzzer defines this: it writes `bytes` to a file in `folder`, and reads that.
void read(const test::Folder& folder, std::string_view bytes);

inline void require(bool condition) {
  if (!condition) std::abort();
}

/// A dtype to ask a reader for, which changes as the input does.
inline samegrad::Dtype any_dtype(std::string_view bytes) {
  return static_cast<samegrad::Dtype>(bytes.empty() ? 0 : bytes.back() & 7);
}

}  // namespace fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): a fuzzer is one source file
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const test::Folder folder;
  try {
    fuzz::read(folder, {reinterpret_cast<const char*>(data), size});
  } catch (const samegrad::OutOfMemory&) {
    throw;
  } catch (const samegrad::Error& error) {
    // The message must name the file.
    fuzz::require(std::string_view(error.what()).find(folder.path().native()) != std::string_view::npos);
  }
  return 0;
}
