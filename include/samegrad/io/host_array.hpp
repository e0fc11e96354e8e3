// The plain arrays that files and batches are made of.
#pragma once

#include <cstddef>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/core/layout.hpp"

namespace samegrad::detail {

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

}  // namespace samegrad::detail
