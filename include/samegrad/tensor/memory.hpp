// Looks at and limits the pools in which freed buffers wait to be reused. All `Cpu` devices share one.
#pragma once

#include <cstddef>

#include "samegrad/core/memory_stats.hpp"
#include "samegrad/tensor/array/kind.hpp"

namespace samegrad {

template <Device D = Cpu>
MemoryStats memory_stats(D device = {}) {
  return detail::Runtime<D>::memory_stats(device.index());
}

/// Gives the cached buffers back to the system.
template <Device D = Cpu>
void empty_cache(D device = {}) {
  detail::Runtime<D>::empty_cache(device.index());
}

/// Bounds the bytes that are cached.
template <Device D = Cpu>
void set_cache_limit(std::size_t bytes, D device = {}) {
  detail::Runtime<D>::set_cache_limit(device.index(), bytes);
}

}  // namespace samegrad
