// What a result takes over from the arrays that it was made of: why it is laid out as it is, and its rows' history.
#pragma once

#include <algorithm>
#include <utility>

#include "samegrad/core/array.hpp"
#include "samegrad/core/digest.hpp"
#include "samegrad/core/list.hpp"
#include "samegrad/core/random.hpp"

namespace samegrad::detail {

/// For a result that is laid out like its inputs, as it would be in PyTorch.
inline void inherit_layout(const Array& result, List<const Array*> inputs) {
  if (result.parts().empty() || result.parts()[0].storage->layout == Storage::Layout::row_major) return;
  for (const Array* a : inputs) {
    if (!a->parts().empty() && a->parts()[0].storage->layout == Storage::Layout::chosen) return;
  }
  for (const Array& part : result.parts()) part.storage->layout = Storage::Layout::inherited;
}

inline bool has_history(const Array& a) { return a.storage && a.storage->provenance; }

/// Of the rows of a whole array, which may be a view of only some of its storage.
inline RowHistory history_of(const Array& a) {
  if (!has_history(a)) return {};
  RowHistory history = a.storage->provenance->history;
  const auto from_here = [&](std::uint64_t name) { return Fingerprint().add(name).add(a.offset).value(); };
  if (a.offset != 0 && history.draw != 0) history.draw = from_here(history.draw);
  if (a.offset != 0 && history.batch) history.part_of_batch = from_here(history.part_of_batch);
  return history;
}

inline void set_history(const Array& a, RowHistory history) {
  if (!a.storage || a.storage->is_state || a.storage->exposed) return;
  a.storage->provenance = history == RowHistory{} ? Ref<Provenance>{} : make_ref<Provenance>(std::move(history));
}

inline constexpr std::uint64_t unread_statistic = UINT64_MAX;

/// Names a statistic by its first value, which ranks that used the same rows agree on. A GPU's cannot be read.
inline std::uint64_t name_of_statistic(const Array& a) {
  if (!a.kind->on->is_host || a.numel() == 0) return unread_statistic;
  Fingerprint name;
  for (Index i = 0; i < a.kind->item; ++i) name.add(static_cast<int>(a.data()[i]));
  return name.value();
}

SG_DETAIL_COMPILED void merge_histories(const Array& result, List<const Array*> inputs) {
  const Index rows = result.rank() > 0 ? result.shape[0] : 1;
  RowHistory merged;
  for (const Array* a : inputs) {
    if (!has_history(*a)) continue;
    RowHistory own = history_of(*a);
    if (own.reduced_rows > 0 && own.statistic == 0) {
      if (merged.statistic != 0) continue;
      merged.reduced_rows = own.reduced_rows;
      merged.statistic = a->numel() < result.numel() ? name_of_statistic(*a) : 0;
      continue;
    }
    // What is broadcast along the rows is the same for all of them, as it would be in one process.
    if (a->rank() != result.rank() || a->rank() == 0 || a->shape[0] != rows || (rows > 1 && a->strides[0] == 0))
      continue;
    if (own.draw != 0 && (merged.draw == 0 || own.call > merged.call)) {
      merged.draw = own.draw;
      merged.call = own.call;
      merged.draw_was_broadcast = own.draw_was_broadcast || a->numel() < result.numel();
    }
    if (own.statistic != 0) {
      merged.statistic = own.statistic;
      merged.reduced_rows = own.reduced_rows;
    }
    if (own.batch && !merged.batch) {
      merged.batch = std::move(own.batch);
      merged.part_of_batch = own.part_of_batch;
    }
  }
  for (const Array* a : inputs) {
    if (!has_history(*a) || a->storage->provenance->history != merged || result.storage->is_state) continue;
    result.storage->provenance = a->storage->provenance;
    return;
  }
  set_history(result, std::move(merged));
}

/// For a result whose every row comes from the same row of those inputs that have its rank.
inline void inherit_history(const Array& result, List<const Array*> inputs) {
  if (!result.storage) return;
  bool any = has_history(result);
  for (const Array* a : inputs) any = any || has_history(*a);
  if (any) merge_histories(result, inputs);
}

/// For a result of the shape of its inputs, broadcast.
inline Array inheriting(Array result, List<const Array*> inputs) {
  inherit_layout(result, inputs);
  inherit_history(result, inputs);
  return result;
}

/// For a whole array that the call with this key has filled.
inline void note_drawn(const Array& a, RandomKey key) {
  RowHistory history;
  history.draw = Fingerprint().add(key.seed).add(key.call).value();
  history.call = key.call;
  set_history(a, std::move(history));
}

/// For a whole array that holds a statistic over so many rows.
inline void note_statistic(const Array& a, Index rows) {
  RowHistory history;
  history.reduced_rows = rows;
  if (rows > 1) set_history(a, std::move(history));
}

/// For a whole array in which each row depends on the others, as after BatchNorm.
inline void note_rows_mixed(const Array& a) {
  if (!a.is_whole() || a.rank() == 0 || a.shape[0] < 2) return;
  RowHistory history = history_of(a);
  history.reduced_rows = a.shape[0];
  history.statistic = name_of_statistic(a);
  set_history(a, std::move(history));
}

}  // namespace samegrad::detail
