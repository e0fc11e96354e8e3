// Direct convolution and its input gradient. The rows of A are pixels, read in place, and a panel holds weights.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "samegrad/backend/cpu/blocked/implicit_gemm.hpp"
#include "samegrad/backend/cpu/blocked/pack.hpp"
#include "samegrad/backend/cpu/blocked/partition.hpp"
#include "samegrad/backend/cpu/blocked/tile.hpp"
#include "samegrad/backend/cpu/scratch.hpp"

namespace samegrad::detail::cpu::blocked {

/// Adds `run` to a list, as a longer last run where it can.
inline void append_run(std::vector<Run>& runs, Run run, Index longest) {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (last.a + last.length == run.a && last.b + last.length == run.b && last.length + run.length <= longest) {
      last.length += run.length;
      return;
    }
  }
  runs.push_back(run);
}

template <class T>
class DirectConvolution {
 public:
  explicit DirectConvolution(const ConvProblem<T>& problem)
      : problem_(problem),
        plan_(problem.shape, problem.backward),
        depth_(problem.depth()),
        group_cols_(problem.dest_channels() / problem.shape.groups) {}

  void run() const {
    const Products work{problem_.shape.groups, plan_.pixels(), group_cols_, plan_.mean_taps() * depth_};
    for_each_block(work, [this](Index group, Range pixels, Range cols) { run_block(group, pixels, cols); });
  }

 private:
  void run_block(Index group, Range pixels, Range cols) const {
    const Scratch<T> weights(tap_count(problem_.shape) * depth_ * multiplier_.panel_width);
    std::vector<Run> runs;
    for (Index col = cols.begin; col < cols.end; col += multiplier_.panel_width) {
      const Range panel_cols = cols.from(col, multiplier_.panel_width);
      const Index channel = group * group_cols_ + col;
      const Panel<T> panel{.b = weights.data(),
                           .b_step = round_up(panel_cols.size(), multiplier_.lanes),
                           .a_step = 1,
                           .cols = panel_cols.size(),
                           .runs = nullptr,
                           .bias = problem_.bias != nullptr ? problem_.bias + channel : nullptr};
      for (Index tap = 0; tap < tap_count(problem_.shape); ++tap) {
        if (!plan_.uses(tap)) continue;
        pack(multiplier_, problem_.tap_matrix(group, tap, panel_cols), &weights[tap * depth_ * panel.b_step],
             panel.b_step);
      }
      plan_.walk(pixels, [&](std::span<const Tap> taps, std::span<const Pixel> list) {
        list_runs(taps, runs);
        multiply(panel, runs, {problem_.source + group * depth_, problem_.dest + channel}, list);
      });
    }
  }

  void list_runs(std::span<const Tap> taps, std::vector<Run>& runs) const {
    runs.clear();
    for (const Tap& tap : taps) {
      for (Index term = 0; term < depth_; term += longest_sum) {
        const Index length = std::min(longest_sum, depth_ - term);
        append_run(runs, {tap.shift * problem_.source_channels() + term, tap.number * depth_ + term, length},
                   longest_sum);
      }
    }
  }

  void multiply(Panel<T> panel, const std::vector<Run>& runs, Row<T> origin, std::span<const Pixel> list) const {
    const auto row_at = [=, pixels = list.data(), a = problem_.source_channels(),
                         c = problem_.dest_channels()](Index i) {
      return Row<T>{origin.a + pixels[i].source * a, origin.c + pixels[i].dest * c};
    };
    const Run* next = runs.data();
    const Run* const end = next + runs.size();
    do {
      panel.runs = next;
      for (Index terms = 0; next != end && terms + next->length <= longest_sum; ++next) terms += next->length;
      panel.run_count = next - panel.runs;
      multiplier_.multiply(panel, std::ssize(list), row_at);
      panel.accumulate = true;
    } while (next != end);
  }

  const Multiplier<T>& multiplier_ = Multiplier<T>::current();
  const ConvProblem<T>& problem_;
  TapPlan plan_;
  Index depth_;
  Index group_cols_;
};

}  // namespace samegrad::detail::cpu::blocked
