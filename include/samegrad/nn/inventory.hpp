// A module's contents with the types erased, and all that is done to a whole module, compiled once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/core/type_name.hpp"
#include "samegrad/nn/parameter.hpp"
#include "samegrad/nn/restore.hpp"

namespace samegrad::detail {

/// Removes the first name from "a, b, c", and returns it.
SG_DETAIL_COMPILED std::string_view take_name(std::string_view& names) {
  names.remove_prefix(names.find_first_not_of(", "));
  const std::string_view name = names.substr(0, names.find_first_of(", "));
  names.remove_prefix(name.size());
  return name;
}

/// "1,234,567"
inline std::string with_commas(Index count) {
  std::string digits = text(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

class Inventory {
 public:
  struct Entry {
    std::string name;
    Variable* variable;
    bool is_parameter;
    bool is_saved;
  };

  /// An `nn::Linear`, whose type is told by the last three.
  struct LinearLayer {
    std::string name;
    void* layer;
    Dtype weight;
    Dtype compute;
    int device_kind;
  };

  /// A module, whose tensors are [first, end).
  struct Line {
    const char* signature;
    std::string path;
    std::string details;
    std::size_t depth;
    std::size_t first;
    std::size_t end = 0;
    const char* alias = nullptr;  // the class's `samegrad_name`, if users know it by an alias
  };

  std::vector<Entry> tensors;
  std::vector<nn::Mode*> modes;
  std::vector<Line> modules;         // only if `describes`
  std::vector<LinearLayer> linears;  // likewise
  bool describes = false;

  /// Lengthens the name of what is added, until the end of the scope.
  class Scope {
   public:
    SG_DETAIL_COMPILED Scope(Inventory& out, std::string_view name) : path_(out.path_), length_(path_.size()) {
      if (length_ > 0 && !name.empty()) path_ += '.';
      path_ += name;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { path_.erase(length_); }

   private:
    std::string& path_;
    std::size_t length_;
  };

  /// Skips an absent tensor.
  SG_DETAIL_COMPILED void add(const AnyTensor& tensor, bool is_parameter, bool is_saved = true) {
    if (handle_of(tensor)) tensors.push_back({path_, handle_of(tensor).get(), is_parameter, is_saved});
  }

  const std::string& path() const { return path_; }

  /// Lets a state have this key, which `load` then skips.
  SG_DETAIL_COMPILED void ignore(std::string_view name) {
    const Scope scope(*this, name);
    ignored_.push_back(path_);
  }

  SG_DETAIL_COMPILED void begin_module(const char* signature) {
    if (!describes) return;
    modules.push_back({signature, path_, {}, depth_++, tensors.size()});
  }
  SG_DETAIL_COMPILED void end_module() {
    if (describes) enclosing(modules.data() + modules.size(), --depth_)->end = tensors.size();
  }

  // These two are templates for the reason that `state_dict.hpp` gives.

  template <class State = StateDict>
  SG_DETAIL_OUTLINE State state_dict() const {
    State state;
    for (const Entry& entry : tensors) {
      if (!entry.is_saved) continue;
      if (state.contains(entry.name)) fail("state_dict", "two tensors have the key \"", entry.name, "\"");
      adopt(state, entry.name, snapshot(entry.variable->array));
    }
    return state;
  }

  template <class State>
  SG_DETAIL_OUTLINE LoadResult load(const State& given, LoadOptions options) const {
    State state = given;
    for (const std::string& name : ignored_) state.erase(name);
    std::vector<NamedArray> targets;
    for (const Entry& entry : tensors) {
      if (!entry.is_saved) continue;
      // Many published checkpoints are older than BatchNorm's counter, and PyTorch loads them too.
      if (entry.name.ends_with("num_batches_tracked") && !state.contains(entry.name)) continue;
      targets.push_back({entry.name, entry.variable->array});
    }
    return restore(state, targets, options, "load_state_dict");
  }

  void set_training(bool training) const {
    for (nn::Mode* mode : modes) mode->training = training;
  }
  void set_requires_grad(bool wanted) const {
    for (const Entry& entry : tensors) {
      if (entry.is_parameter) entry.variable->node->active = wanted;
    }
  }
  void zero_grad() const {
    for (const Entry& entry : tensors) {
      if (entry.is_parameter) static_cast<Leaf&>(*entry.variable->node).clear_gradient();
    }
  }

  /// The tree of modules, one a line, with their numbers of parameters.
  SG_DETAIL_COMPILED std::string describe() const {
    std::string out;
    for (const Line& line : modules) {
      Index count = 0;
      Index frozen = 0;
      for (std::size_t i = line.first; i < line.end; ++i) {
        const Variable& variable = *tensors[i].variable;
        count += tensors[i].is_parameter ? variable.array.numel() : 0;
        frozen += tensors[i].is_parameter && !variable.requires_grad() ? variable.array.numel() : 0;
      }
      if (line.depth > 0) {
        const std::size_t parent = enclosing(&line, line.depth - 1)->path.size();
        const std::string name = line.path.substr(std::min(parent + (parent > 0 ? 1 : 0), line.path.size()));
        out += text("\n", std::string(2 * line.depth, ' '), name, ": ");
      }
      out += line.alias != nullptr ? line.alias : class_name(line.signature);
      if (!line.details.empty()) out += text("(", line.details, ")");
      if (count == 0) continue;
      out += text(" [", with_commas(count), count == 1 ? " parameter" : " parameters",
                  frozen > 0 ? text(", ", with_commas(frozen), " frozen]") : "]");
    }
    return out;
  }

 private:
  /// The last line before `line` at this depth.
  template <class L>
  static L* enclosing(L* line, std::size_t depth) {
    while ((--line)->depth != depth) {
    }
    return line;
  }

  std::string path_;
  std::size_t depth_ = 0;
  std::vector<std::string> ignored_;
};

}  // namespace samegrad::detail
