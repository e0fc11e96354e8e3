// Saves and loads a `StateDict` as safetensors.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/io/checksums.hpp"
#include "samegrad/io/conversions.hpp"
#include "samegrad/io/formats/safetensors.hpp"
#include "samegrad/io/formats/shard_index.hpp"
#include "samegrad/nn/state_dict.hpp"

namespace samegrad {
namespace detail {

SG_DETAIL_COMPILED_IO void write_state(const char* op, const std::filesystem::path& path, const StateDict& state) {
  std::vector<NamedHostArray> tensors;
  for (const std::string& name : state.keys()) tensors.push_back({name, to_host(op, stored(state, name))});
  Metadata metadata = state.metadata;
  if (has_checksums(metadata)) metadata[checksums_key] = checksums_of(state);
  write_safetensors(op, path, tensors, metadata);
}

/// Adds the tensors and metadata whose names start with `prefix`, less that prefix.
SG_DETAIL_OUTLINE inline void read_state(const SafetensorsFile& file, std::string_view prefix, StateDict& state) {
  for (const SafetensorsFile::Entry& entry : file.entries()) {
    if (!entry.name.starts_with(prefix)) continue;
    const HostArray host = file.read(entry);
    adopt(state, entry.name.substr(prefix.size()), to_array(host_array(host.dtype, {}).kind, host));
  }
  for (const auto& [key, value] : file.metadata()) {
    if (key.starts_with(prefix)) state.metadata[key.substr(prefix.size())] = value;
  }
}

}  // namespace detail

namespace io {

/// Writes the tensors and metadata as a safetensors file. If this throws or is killed, a file already there stays
/// whole.
inline void save(const std::filesystem::path& path, const StateDict& state) {
  detail::write_state("io::save", path, state);
}

/// Reads a safetensors file, or all the shards of an index whose name ends in `.json`. Integer dtypes that tensors do
/// not have are widened. A damaged or inconsistent file throws before any tensor is allocated; a checkpoint's
/// checksums are then checked too.
SG_DETAIL_COMPILED_IO StateDict load(const std::filesystem::path& path) {
  StateDict state;
  const auto read = [&](const detail::SafetensorsFile& file) { detail::read_state(file, "", state); };
  if (path.extension() == ".json") {
    detail::ShardIndex("io::load", path).for_each_shard(read);
  } else {
    const detail::SafetensorsFile file("io::load", path);
    const detail::Checksums checksums(file.file(), file.metadata());
    read(file);
    checksums.check_all(file.file(), state);
  }
  return state;
}

}  // namespace io
}  // namespace samegrad
