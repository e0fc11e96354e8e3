// Measures the time and memory of each operation.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <ostream>
#include <string>
#include <vector>

#include "samegrad/autograd/observer.hpp"
#include "samegrad/backend/cpu/runtime.hpp"

namespace samegrad {

/// One run of an operation.
struct ProfileEvent {
  std::string name;
  bool backward = false;
  int depth = 0;              ///< the number of events that it lies inside
  double start = 0;           ///< seconds since the profiler was made
  double seconds = 0;         ///< the events inside it included
  std::size_t bytes = 0;      ///< the size of its results, and of those of the events inside it
  std::size_t allocated = 0;  ///< `MemoryStats::allocated` as it ended
};

/// All the outermost events of one name and direction.
struct ProfileTotal {
  std::string name;
  bool backward = false;
  std::int64_t calls = 0;
  double seconds = 0;
  std::size_t bytes = 0;
  std::size_t peak_allocated = 0;
};

/// Records the operations of the thread that made it, until that thread stops or destroys it. On a GPU it waits for
/// each result, so that time goes to the right operation. Print it for a table; `io::save_trace` writes a timeline.
class [[nodiscard]] Profiler final : detail::Observer {
 public:
  /// `device` is the one whose memory is followed.
  template <Device D = Cpu>
  explicit Profiler(D device = {}) : memory_stats_(&detail::Runtime<D>::memory_stats), device_(device.index()) {}

  void stop() { stop_watching(); }

  /// In the order in which they began.
  const std::vector<ProfileEvent>& events() const { return events_; }

  /// The slowest first.
  std::vector<ProfileTotal> totals() const {
    std::vector<ProfileTotal> rows;
    for (const ProfileEvent& event : events_) {
      if (event.depth > 0) continue;
      std::size_t i = 0;
      while (i < rows.size() && (rows[i].name != event.name || rows[i].backward != event.backward)) ++i;
      if (i == rows.size()) rows.push_back({event.name, event.backward});
      ++rows[i].calls;
      rows[i].seconds += event.seconds;
      rows[i].bytes += event.bytes;
      rows[i].peak_allocated = std::max(rows[i].peak_allocated, event.allocated);
      for (; i > 0 && rows[i].seconds > rows[i - 1].seconds; --i) std::swap(rows[i], rows[i - 1]);
    }
    return rows;
  }

  friend std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
    const std::vector<ProfileTotal> rows = profiler.totals();
    double all = 0;
    for (const ProfileTotal& row : rows) all += row.seconds;
    out << "        ms   share     calls  results MB     peak MB  operation\n";
    for (const ProfileTotal& row : rows) {
      std::array<char, 128> numbers{};
      std::snprintf(numbers.data(), numbers.size(), "%10.3f %6.1f%% %9lld %11.2f %11.2f  ", row.seconds * 1e3,
                    100 * row.seconds / all, static_cast<long long>(row.calls), static_cast<double>(row.bytes) / 1e6,
                    static_cast<double>(row.peak_allocated) / 1e6);
      out << numbers.data() << row.name << (row.backward ? " backward\n" : "\n");
    }
    return out;
  }

 private:
  struct Open {
    const detail::OpScope* scope;
    std::size_t event;
  };

  // <chrono> would add a third of a second to the compiling of every program.
  static std::int64_t nanoseconds() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return std::int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
  }
  double now() const { return static_cast<double>(nanoseconds() - origin_) / 1e9; }

  void entered(const detail::OpScope& scope) override {
    const bool backward = scope.backward || (!open_.empty() && events_[open_.back().event].backward);
    events_.push_back({scope.op, backward, static_cast<int>(open_.size()), now()});
    open_.push_back({&scope, events_.size() - 1});
  }

  void produced(const detail::OpScope& /*scope*/, const detail::Array& result) override {
    for (const detail::Array& part : result.parts()) {
      for (const Open& open : open_) events_[open.event].bytes += part.bytes();
      if (part.kind->on->is_host || part.numel() == 0) continue;
      std::byte first{};  // reading it waits for the kernel
      part.kind->on->transfer(&first, detail::host_memory, part.data(), part.device, 1);
    }
  }

  void left(const detail::OpScope& scope) noexcept override {
    if (open_.empty() || open_.back().scope != &scope) return;  // it began before this profiler did
    ProfileEvent& event = events_[open_.back().event];
    event.seconds = now() - event.start;
    event.allocated = memory_stats_(device_).allocated;
    open_.pop_back();
  }

  MemoryStats (*memory_stats_)(int device);
  int device_;
  std::int64_t origin_ = nanoseconds();
  std::vector<ProfileEvent> events_;
  std::vector<Open> open_;
};

}  // namespace samegrad
