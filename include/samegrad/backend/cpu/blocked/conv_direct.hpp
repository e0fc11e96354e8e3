// Direct convolution and its input gradient. The rows of A are pixels, read in place, and a panel holds weights.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/backend/cpu/blocked/gather.hpp"
#include "samegrad/backend/cpu/blocked/pack.hpp"
#include "samegrad/backend/cpu/blocked/partition.hpp"
#include "samegrad/backend/cpu/blocked/tile.hpp"

namespace samegrad::detail::cpu::blocked {

/// Adds `run` to a list, as a longer last run where it can.
inline void append_run(std::vector<Run>& runs, Run run, Index a_step, Index longest) {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (last.a + last.length * a_step == run.a && last.b + last.length == run.b &&
        last.length + run.length <= longest) {
      last.length += run.length;
      return;
    }
  }
  runs.push_back(run);
}

template <class T>
class DirectConvolution {
 public:
  explicit DirectConvolution(const Gather<T>& gather)
      : gather_(gather),
        height_(gather.shape.height, gather.backward),
        width_(gather.shape.width, gather.backward),
        depth_(gather.depth()),
        group_cols_(gather.dest_channels() / gather.shape.groups) {}

  void run() const {
    const Index image_size = height_.dest_size * width_.dest_size;
    const Index terms = ceil_div(height_.pairs() * width_.pairs() * depth_, image_size);
    const Products work{gather_.shape.groups, gather_.shape.batch * image_size, group_cols_, terms, multiplier_.lanes};
    for_each_block(work, [this](Index group, Range pixels, Range cols) { run_block(group, pixels, cols); });
  }

 private:
  static constexpr Index longest_sum = 576;
  static constexpr Index rows_at_once = Index{16} * tile_rows;
  // The rectangles of this many pixels are done together, while their source is in cache.
  static constexpr Index pixels_at_once = 1536;

  void run_block(Index group, Range pixels, Range cols) const {
    const Scratch<T> weights(tap_count(gather_.shape) * depth_ * multiplier_.panel_width);
    std::vector<Run> runs;
    for (Index col = cols.begin; col < cols.end; col += multiplier_.panel_width) {
      const Range panel_cols = cols.from(col, multiplier_.panel_width);
      const Index channel = group * group_cols_ + col;
      const Panel<T> panel{.b = weights.data(),
                           .b_step = round_up(panel_cols.size(), multiplier_.lanes),
                           .a_step = 1,
                           .cols = panel_cols.size(),
                           .runs = nullptr,
                           .bias = gather_.bias != nullptr ? gather_.bias + channel : nullptr};
      pack_weights(group, panel_cols, weights.data(), panel.b_step);
      const Row<T> origin{gather_.source + group * depth_, gather_.dest + channel};
      for (Index pixel = pixels.begin; pixel < pixels.end; pixel += pixels_at_once) {
        for (const GatherAxis::Span& y : height_.spans) {
          for (const GatherAxis::Span& x : width_.spans) {
            list_runs(y, x, runs);
            run_rectangle(panel, runs, origin, y, x, pixels.from(pixel, pixels_at_once));
          }
        }
      }
    }
  }

  void pack_weights(Index group, Range cols, T* to, Index stride) const {
    const Index kernel_width = gather_.shape.width.kernel;
    for (Index tap = 0; tap < tap_count(gather_.shape); ++tap) {
      if (!height_.uses(tap / kernel_width) || !width_.uses(tap % kernel_width)) continue;
      pack(multiplier_, gather_.tap_matrix(group, tap, cols), to + tap * depth_ * stride, stride);
    }
  }

  void list_runs(const GatherAxis::Span& y, const GatherAxis::Span& x, std::vector<Run>& runs) const {
    runs.clear();
    for (Index i = 0; i < y.taps; ++i) {
      for (Index j = 0; j < x.taps; ++j) {
        const Index pixel = i * height_.tap_source_step * width_.source_size + j * width_.tap_source_step;
        const Index tap = (y.tap + i * height_.tap_step) * gather_.shape.width.kernel + x.tap + j * width_.tap_step;
        for (Index term = 0; term < depth_; term += longest_sum) {
          const Run run{pixel * gather_.source_channels() + term, tap * depth_ + term,
                        std::min(longest_sum, depth_ - term)};
          append_run(runs, run, 1, longest_sum);
        }
      }
    }
  }

  void run_rectangle(const Panel<T>& panel, const std::vector<Run>& runs, Row<T> origin, const GatherAxis::Span& y,
                     const GatherAxis::Span& x, Range pixels) const {
    // Without taps nothing is read, and a position in the source would mean nothing.
    const Index source_stride = runs.empty() ? 0 : gather_.source_channels();
    const Index dest_stride = gather_.dest_channels();
    const Index source_step = width_.source_step * source_stride;
    const Index dest_step = width_.dest_step * dest_stride;
    std::array<Row<T>, rows_at_once> rows;
    Index count = 0;
    for_each_stretch(height_, width_, y, x, pixels, [&](Stretch stretch) {
      const Row<T> first{origin.a + stretch.source * source_stride, origin.c + stretch.dest * dest_stride};
      for (Index i = 0; i < stretch.count; ++i) {
        rows[static_cast<std::size_t>(count++)] = {first.a + i * source_step, first.c + i * dest_step};
        if (count == rows_at_once) run_rows(panel, runs, rows.data(), std::exchange(count, 0));
      }
    });
    if (count > 0) run_rows(panel, runs, rows.data(), count);
  }

  SG_DETAIL_OUTLINE void run_rows(Panel<T> panel, const std::vector<Run>& runs, const Row<T>* rows, Index count) const {
    const Run* next = runs.data();
    const Run* const end = next + runs.size();
    do {
      panel.runs = next;
      for (Index terms = 0; next != end && terms + next->length <= longest_sum; ++next) terms += next->length;
      panel.run_count = next - panel.runs;
      multiplier_.multiply(panel, count, [rows](Index i) { return rows[i]; });
      panel.accumulate = true;
    } while (next != end);
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  Gather<T> gather_;
  GatherAxis height_;
  GatherAxis width_;
  Index depth_;
  Index group_cols_;
};

}  // namespace samegrad::detail::cpu::blocked
