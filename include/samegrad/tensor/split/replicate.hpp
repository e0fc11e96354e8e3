// Copies of weights, buffers and constants on the devices that need them, kept until the original is next written.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "samegrad/core/array.hpp"

namespace samegrad::detail {

/// Threads may share a model for inference.
SG_DETAIL_SHARED inline std::mutex replicas_mutex;

/// The whole array `a` on `device`, with the same strides. Only for reading.
SG_DETAIL_COMPILED Array replica(const char* op, const Array& a, int device, Group& group) {
  if (a.device == device || a.kind->on->is_host) {  // the host's devices have one memory
    Array same = a;
    same.device = device;
    return same;
  }
  const auto begin = static_cast<std::size_t>(a.offset * a.kind->item);
  const auto bytes = static_cast<std::size_t>(footprint(a.shape, a.strides) * a.kind->item);
  Array out = a;
  out.device = device;
  out.offset = 0;

  const std::lock_guard lock(replicas_mutex);
  std::vector<Storage::Replica>& cache = a.storage->replicas;
  const bool exposed = a.storage->exposed;
  std::erase_if(cache, [&](const auto& entry) { return exposed || entry.version != a.storage->version(); });
  for (const Storage::Replica& entry : cache) {
    if (entry.device != device || entry.begin != begin || entry.bytes != bytes) continue;
    out.storage = entry.copy;
    return out;
  }

  out.storage = a.kind->on->allocate(device, bytes);
  if (bytes > 0) a.kind->on->transfer(out.data(), device, a.data(), a.device, bytes);
  group.count(&Traffic::replicated, static_cast<Index>(bytes), op);
  // A table that is read through a moving window must not leave every window behind.
  constexpr int views_per_device = 8;
  const auto on_device = [&](const auto& entry) { return entry.device == device; };
  if (std::count_if(cache.begin(), cache.end(), on_device) == views_per_device) {
    cache.erase(std::find_if(cache.begin(), cache.end(), on_device));
  }
  if (!exposed) cache.push_back({device, begin, bytes, a.storage->version(), out.storage});
  return out;
}

}  // namespace samegrad::detail
