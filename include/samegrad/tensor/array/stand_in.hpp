// Copies that are given where PyTorch, or one device, would give a view: when a split or channels-last tensor cannot be
// seen in the wanted shape. While its source lives, such a copy refuses writes, and is refused once that is written.
#pragma once

#include <algorithm>
#include <cstddef>

#include "samegrad/core/array.hpp"

namespace samegrad::detail {

/// Marks each part of `view` that is a copy, and not a view, of `source`.
SG_DETAIL_COMPILED void mark_stand_ins(const Array& view, const Array& source) {
  Ref<StandIn> mark;
  for (std::size_t i = 0; i < view.parts().size(); ++i) {
    Storage& storage = *view.parts()[i].storage;
    if (view.is_whole() == source.is_whole() && &storage == source.parts()[i].storage.get()) continue;
    if (!mark) {
      mark = make_ref<StandIn>();
      for (const Array& part : source.parts()) {
        mark->sources.push_back(part.storage->watch());
        if (!part.storage->stand_in) continue;
        for (const Ref<Watch>& earlier : part.storage->stand_in->sources) mark->sources.push_back(earlier);
      }
    }
    storage.stand_in = mark;
  }
}

inline bool any_source(const Array& a, FunctionRef<bool(const Watch&)> test) {
  for (const Array& part : a.parts()) {
    if (!part.storage->stand_in) continue;
    for (const Ref<Watch>& source : part.storage->stand_in->sources) {
      if (test(*source)) return true;
    }
  }
  return false;
}

/// Whether a write to `a` would fail to reach a tensor that still exists.
inline bool stands_in(const Array& a) {
  return any_source(a, [](const Watch& source) { return !source.freed; });
}

SG_DETAIL_COMPILED void check_not_stale(const Array& a) {
  if (!any_source(a, [](const Watch& source) { return source.written.load(); })) return;
  fail("tensor", "this tensor of shape ", a.shape, " is a copy that stands in for a view of a split or channels-last ",
       "tensor, which has since been written; take the view again, or clone it to keep the old values");
}

/// Whether a kernel of ours laid `a` out channels-last, so that in PyTorch it would be row-major. The batch dimension
/// may be gone.
inline bool would_be_row_major(const Array& a) {
  if (a.parts().empty() || a.parts()[0].storage->layout != Storage::Layout::chosen) return false;
  const Shape order = a.order();
  Shape unbatched = row_major(a.rank());
  if (a.rank() > 1) std::rotate(unbatched.begin(), unbatched.begin() + 1, unbatched.end());
  const auto follows = [&](const Shape& wanted) { return order_of(a.shape, dense_strides(a.shape, wanted)) == order; };
  return follows(channels_last(a.rank())) || follows(unbatched);
}

}  // namespace samegrad::detail
