// Writes a profile as a timeline, in Chrome's trace event format.
#pragma once

#include <filesystem>

#include "samegrad/io/formats/json.hpp"
#include "samegrad/io/output_file.hpp"
#include "samegrad/tensor/profiler.hpp"

namespace samegrad::io {

/// The file opens in Perfetto or chrome://tracing, with one slice for each event and a graph of the memory in use.
inline void save_trace(const std::filesystem::path& path, const Profiler& profiler) {
  using nlohmann::json;
  json events = json::array();
  for (const ProfileEvent& event : profiler.events()) {
    events.push_back({{"ph", "X"},
                      {"name", event.name},
                      {"cat", event.backward ? "backward" : "forward"},
                      {"ts", event.start * 1e6},
                      {"dur", event.seconds * 1e6},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", {{"bytes", event.bytes}}}});
    if (event.depth > 0) continue;
    events.push_back({{"ph", "C"},
                      {"name", "memory"},
                      {"ts", (event.start + event.seconds) * 1e6},
                      {"pid", 0},
                      {"args", {{"allocated", event.allocated}}}});
  }
  detail::OutputFile file("io::save_trace", path);
  file.write(events.dump(-1, ' ', false, json::error_handler_t::replace));
  file.commit();
}

}  // namespace samegrad::io
