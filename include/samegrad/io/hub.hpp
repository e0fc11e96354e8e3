// Finds a model's folder, which may be named as on the Hugging Face hub if it is in that hub's local cache.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "samegrad/io/settings.hpp"

namespace samegrad::detail {

inline std::filesystem::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::filesystem::path(value) / below;
  }
  return {};
}

inline bool is_file(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

SG_DETAIL_OUTLINE inline std::filesystem::path model_folder(const char* op, const std::filesystem::path& name) {
  std::error_code error;
  if (std::filesystem::is_directory(name, error)) return name;
  if (is_file(name)) fail(op, name.string(), ": it is a file; give the folder that holds it");
  std::string entry = "models";
  for (const std::filesystem::path& part : name.relative_path()) entry += part.empty() ? "" : "--" + part.string();
  const std::filesystem::path repository = hub_cache() / entry;
  if (name.is_absolute() || !is_file(repository / "refs/main")) {
    fail(op, name.string(), ": there is no such folder, and no such model in ", hub_cache().string(),
         "; download its files first");
  }
  const std::string revision = read_text_file(op, repository / "refs/main");
  return repository / "snapshots" / revision.substr(0, revision.find_first_of(" \r\n/."));
}

inline void make_folder(const char* op, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail(op, folder.string(), ": cannot create the folder: ", error.message());
}

}  // namespace samegrad::detail
