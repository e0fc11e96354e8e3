// Hugging Face's index of a model in several safetensors files: JSON whose "weight_map" gives each tensor's file.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "samegrad/core/function_ref.hpp"
#include "samegrad/io/formats/safetensors.hpp"

namespace samegrad::detail {

/// An index that has been checked against the header of every shard.
class ShardIndex {
 public:
  SG_DETAIL_OUTLINE ShardIndex(const char* op, const std::filesystem::path& path) : file_(op, path) {
    if (file_.size() > max_json_bytes) file_.fail("it has ", file_.size(), " bytes, and the limit is ", max_json_bytes);
    const std::string source = file_.read_up_to(0, file_.size());
    if (const std::string problem = json_problem(source); !problem.empty()) file_.refuse(kind, problem);
    const Json tree = Json::parse(source);
    const Json& map = member(tree, "weight_map");
    if (!map.is_object()) file_.refuse(kind, "it has no \"weight_map\"");
    for (auto item = map.begin(); item != map.end(); ++item) {
      if (!item->is_string()) file_.fail("the file of the tensor ", in_quotes(item.key()), " must be a string");
      shards_[item->get<std::string>()].insert(item.key());
    }
    for_each_shard([](const SafetensorsFile&) {});  // so that a bad last shard is found before any tensor is read
  }

  /// Only one shard is open at a time, since there may be more than a process can open.
  SG_DETAIL_OUTLINE void for_each_shard(FunctionRef<void(const SafetensorsFile&)> visit) const {
    for (const auto& [name, listed] : shards_) {
      const SafetensorsFile shard(file_.op(), locate(name));
      std::set<std::string> absent = listed;
      for (const SafetensorsFile::Entry& entry : shard.entries()) {
        if (absent.erase(entry.name) == 0) file_.fail("it does not list ", entry.label, " under ", in_quotes(name));
      }
      if (!absent.empty()) file_.fail("the tensor ", in_quotes(*absent.begin()), " is not in ", in_quotes(name));
      visit(shard);
    }
  }

 private:
  static constexpr const char* kind = "an index of safetensors files";

  SG_DETAIL_OUTLINE std::filesystem::path locate(const std::string& name) const {
    const std::filesystem::path relative(name);
    if (name.find('\0') != std::string::npos || relative.is_absolute() ||
        std::find(relative.begin(), relative.end(), "..") != relative.end()) {
      file_.fail("a shard must be inside the index's folder, got ", in_quotes(name));
    }
    return file_.path().parent_path() / relative;
  }

  InputFile file_;
  std::map<std::string, std::set<std::string>> shards_;  // the tensors listed under each file
};

}  // namespace samegrad::detail
