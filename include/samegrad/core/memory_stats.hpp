// What a device's memory pool reports.
#pragma once

#include <cstddef>

namespace samegrad {

/// Sizes in bytes. On the CPU, buffers under 32 KiB bypass the pool and are not counted.
struct MemoryStats {
  std::size_t allocated = 0;       ///< held by tensors and running kernels
  std::size_t cached = 0;          ///< kept for reuse
  std::size_t peak_allocated = 0;  ///< the most that `allocated` has been
};

}  // namespace samegrad
