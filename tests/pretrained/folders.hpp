// The models that tools/fixtures/pretrained.py writes, and changed copies of them.
#pragma once

#include <filesystem>
#include <string>

#include "io/folder.hpp"
#include "samegrad/pretrained.hpp"
#include "support/tensors.hpp"

namespace test::pretrained {

using Json = nlohmann::json;
using Lm = sg::models::CausalLm<float, Device>;
using Tokens = Tensor<std::int64_t>;

inline constexpr const char* decoders[] = {"llama", "mistral", "qwen2", "qwen3", "gpt2"};
inline constexpr Tolerance close{1e-4, 1e-5};
/// Only the CPU promises equal bits across shapes.
inline constexpr Tolerance same = std::is_same_v<Device, sg::Cpu> ? Tolerance{} : close;

inline std::filesystem::path folder_of(const std::string& name) {
  return std::filesystem::path(SG_TEST_FIXTURES) / "pretrained" / name;
}

struct Expected {
  explicit Expected(const std::string& name) : state(sg::io::load(folder_of(name) / "expected.safetensors")) {}

  Tokens ids(const std::string& key) const { return state.get<std::int64_t>(key).to(Device{}); }
  Tensor<float> operator[](const std::string& key) const { return state.get<float>(key).to(Device{}); }

  sg::StateDict state;
};

/// A copy of a fixture, with a JSON merge patch on one of its files.
struct Changed : Folder {
  Changed(const std::string& name, const Json& patch, const std::string& file = "config.json") {
    copy(folder_of(name), path());
    Json tree = Json::parse(read_file(path() / file));
    tree.merge_patch(patch);
    write(file, tree.dump());
  }
};

template <class Model>
void check_gradients_of(const Model& model, const sg::StateDict& wanted, const std::string& prefix = "grad.") {
  for (const auto& [key, weight] : model.named_parameters()) {
    INFO(key);
    CHECK(weight.grad().has_value() == wanted.contains(prefix + key));
    if (weight.grad()) check_grad(weight, wanted.get<float>(prefix + key), close);
  }
}

template <class Model>
sg::StateDict take_gradients(Model& model) {
  sg::StateDict all;
  for (const auto& [key, weight] : model.named_parameters()) {
    if (weight.grad()) all.set("grad." + key, *weight.grad());
  }
  model.zero_grad();
  return all;
}

}  // namespace test::pretrained
