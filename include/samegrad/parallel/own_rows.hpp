// Across processes, checks that the rows which each rank passes to `split` can be its part of one process's batch.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "samegrad/tensor/array/lineage.hpp"
#include "samegrad/tensor/split/note_values.hpp"
#include "samegrad/tensor/tape/leaf.hpp"

namespace samegrad::detail {

/// Whether the rows of `x` along `axis` were computed from a tensor that needs a gradient and serves all of them.
SG_DETAIL_COMPILED bool depends_on_weights(const AnyTensor& x, int axis) {
  std::unordered_set<const Node*> seen{variable_of(x).node.get()};
  for (std::vector<const Node*> open{variable_of(x).node.get()}; !open.empty();) {
    const Node& node = *open.back();
    open.pop_back();
    if (node.is_leaf && static_cast<const Leaf&>(node).is_parameter) return true;
    const Shape& result = node.form.shape;
    const int d = node.reach == Node::Reach::elementwise && axis < result.rank() ? axis : 0;
    for (std::size_t i = 0; i < node.edges.size(); ++i) {
      if (!node.edges[i]) continue;
      const Shape& input = node.edges[i]->form.shape;
      const bool same_rows = input == result || (!input.empty() && !result.empty() && input[d] == result[d]);
      const bool own = node.reach == Node::Reach::elementwise ? input.rank() == result.rank() && same_rows
                       : node.reach == Node::Reach::general   ? i == 0 && same_rows
                                                              : true;
      if (!own) return true;
      if (seen.insert(node.edges[i].get()).second) open.push_back(node.edges[i].get());
    }
  }
  return false;
}

/// What a rank tells the others about its rows. `RowHistory` and `LoadedBatch` explain the fields.
struct RowNews {
  std::uint64_t rows;
  std::uint64_t needs_gradient;
  std::uint64_t depends_on_weights;
  std::uint64_t content;
  std::uint64_t has_had_own_data;
  std::uint64_t draw;
  std::uint64_t statistic;
  std::uint64_t statistic_is_of_these_rows;
  std::uint64_t loader_ranks;  // 0 if no loader made them
  std::uint64_t loader_rank;
  std::uint64_t samples;
  std::uint64_t seed;
  std::uint64_t part_of_batch;
  std::uint64_t dataset;
};

/// Ranks that only ever pass equal rows, as the copies of a program that draws its own data do, are given the batch
/// that they asked for. Once their data has differed, equal random rows are a mistake. A generator and its
/// discriminator each see one of the two, so all living `DataParallel`s share this.
struct OwnData {
  std::atomic<bool> seen{false};

  SG_DETAIL_SHARED static std::shared_ptr<OwnData> shared() {
    static std::mutex mutex;
    static std::weak_ptr<OwnData> living;
    const std::lock_guard lock(mutex);
    std::shared_ptr<OwnData> one = living.lock();
    if (!one) living = one = std::make_shared<OwnData>();
    return one;
  }
};

SG_DETAIL_COMPILED RowNews news_of(const AnyTensor& x, int axis, int rank, bool has_had_own_data) {
  const Array& a = array_of(x);
  const RowHistory history = history_of(a);
  RowNews news{};
  news.rows = static_cast<std::uint64_t>(a.shape[axis]);
  news.needs_gradient = tracks(x);
  news.depends_on_weights = tracks(x) && depends_on_weights(x, axis);
  news.has_had_own_data = has_had_own_data;
  // A GPU's rows cannot be read without waiting for it, and are taken to differ.
  if (!has_had_own_data) {
    news.content = a.kind->on->is_host ? host_digest(dense(a)) : static_cast<std::uint32_t>(rank);
  }
  if (axis == 0 || !history.draw_was_broadcast) news.draw = history.draw;
  news.statistic = history.statistic;
  news.statistic_is_of_these_rows = axis == 0 && history.statistic != 0 && history.reduced_rows == a.shape[0];
  if (const Ref<LoadedBatch>& batch = history.batch) {
    news.loader_ranks = static_cast<std::uint64_t>(batch->ranks);
    news.loader_rank = static_cast<std::uint64_t>(batch->rank);
    news.samples = batch->samples;
    news.seed = batch->seed;
    news.part_of_batch = history.part_of_batch;
    if (batch->ranks == 1) news.dataset = batch->dataset();
  }
  return news;
}

/// Null if two ranks that have rows can both be right.
inline const char* conflict_between(const RowNews& a, const RowNews& b, bool own_data) {
  // Loaders that were not told of each other are right to serve different datasets.
  const bool one_dataset = a.loader_ranks > 1 || b.loader_ranks > 1 || (a.dataset != 0 && a.dataset == b.dataset);
  if (a.loader_ranks > 0 && b.loader_ranks > 0 && one_dataset) {
    if (a.loader_rank == b.loader_rank && a.part_of_batch == b.part_of_batch) {
      return "load the same samples, since their loaders were not told their ranks; give the DataParallel to the "
             "loader, as in DataLoader(dataset, options, dp)";
    }
    if (a.loader_ranks != b.loader_ranks || a.samples != b.samples ||
        (a.seed != b.seed && a.seed != 0 && b.seed != 0)) {
      return "have loaders that differ in seed, dataset, options or position, so that samples would be repeated and "
             "missed; give manual_seed one seed on every rank, and write DataLoader(dataset, options, dp)";
    }
  }
  if (a.draw != 0 && a.draw == b.draw && own_data) {
    return "drew the same random numbers for different rows; draw for the split tensor, as in "
           "randn_like(dp.split(x)), or draw the whole batch on every rank and pass each rank's part of it";
  }
  if ((a.statistic_is_of_these_rows != 0 || b.statistic_is_of_these_rows != 0) &&
      (a.statistic != b.statistic || a.statistic == unread_statistic)) {
    return "each used a statistic of their own rows in place of the whole batch's; split first, as in "
           "`auto all = dp.split(x); dp(all - mean(all))`";
  }
  return nullptr;
}

/// Every rank's news. Throws, on all of them, if the rows are not parts of one batch.
SG_DETAIL_COMPILED std::vector<RowNews> exchange_row_news(Communicator& communicator, const AnyTensor& x, int axis,
                                                          OwnData& own_data) {
  const RowNews own = news_of(x, axis, communicator.rank(), own_data.seen);
  std::vector<RowNews> all;
  std::vector<std::size_t> with_rows;
  bool differ = false;
  for (const News& news : communicator.all_gather(std::bit_cast<News>(own))) {
    const RowNews& theirs = all.emplace_back(std::bit_cast<RowNews>(news));
    if (theirs.depends_on_weights != 0) {
      fail("split", "the rows of rank ", all.size() - 1, " were computed from a parameter, or from another tensor ",
           "that needs a gradient and serves all rows, which would get only that rank's part of it; split the batch ",
           "first, as in dp(encoder(dp.split(x)))");
    }
    if (theirs.rows > 0) with_rows.push_back(all.size() - 1);
    const RowNews& first = all[with_rows.empty() ? 0 : with_rows[0]];
    differ = differ || theirs.has_had_own_data != 0 ||
             (theirs.rows > 0 && (theirs.rows != first.rows || theirs.content != first.content));
  }
  if (differ) own_data.seen = true;
  // All ranks run one program, so a mistake shows between neighbours.
  for (std::size_t i = 1; i < with_rows.size(); ++i) {
    const char* conflict = conflict_between(all[with_rows[i - 1]], all[with_rows[i]], differ);
    if (conflict != nullptr) fail("split", "ranks ", with_rows[i - 1], " and ", with_rows[i], " ", conflict);
  }
  return all;
}

}  // namespace samegrad::detail
