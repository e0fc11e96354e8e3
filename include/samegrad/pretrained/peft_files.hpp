// Adapters in PEFT's files: `adapter_config.json` and `adapter_model.safetensors`.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/io/hub.hpp"
#include "samegrad/io/state_file.hpp"
#include "samegrad/pretrained/lora.hpp"

namespace samegrad {
namespace detail {

inline constexpr std::string_view peft_prefix = "base_model.model.";

/// Any field that is set and not known here may change the result, and is refused.
SG_DETAIL_OUTLINE inline void check_peft_config(const Settings& config) {
  constexpr std::string_view harmless =
      " peft_type peft_version auto_mapping base_model_name_or_path revision task_type inference_mode r lora_alpha "
      "lora_dropout use_rslora target_modules exclude_modules layers_to_transform layers_pattern rank_pattern "
      "alpha_pattern modules_to_save fan_in_fan_out megatron_core qalora_group_size eva_config bias init_lora_weights ";
  for (auto item = config.json().begin(); item != config.json().end(); ++item) {
    if (harmless.find(" " + item.key() + " ") == std::string_view::npos) config[item.key().c_str()].require_unset();
  }
  config["peft_type"].require("LORA");
  config["bias"].require("none");
  // The other starts change the base.
  const Settings start = config["init_lora_weights"];
  if (!start.json().is_boolean() && start.json() != "eva" && start.json() != "orthogonal") start.require("gaussian");
}

/// The value in `rank_pattern` or `alpha_pattern` for a layer. Of PEFT's regular expressions, only names are read.
SG_DETAIL_OUTLINE inline Settings for_layer(const Settings& pattern, const Settings& usual, const std::string& layer) {
  if (pattern.present() && !pattern.json().is_object()) pattern.wrong("an object");
  std::vector<Settings> found;
  for (auto item = pattern.json().begin(); item != pattern.json().end(); ++item) {
    std::string name = item.key();
    for (std::size_t at = 0; (at = name.find("\\.")) != std::string::npos;) name.erase(at, 1);
    if (name.find_first_of("\\*+?()[]{}|$^", name.starts_with('^') ? 1 : 0) != std::string::npos) {
      pattern.fail("has the regular expression ", in_quotes(item.key()), ", and only names are supported");
    }
    if (name == "^" + layer || ends_with_name(layer, name)) found.push_back(pattern[item.key().c_str()]);
  }
  if (found.size() > 1) pattern.fail("has several keys for the layer ", in_quotes(layer));
  return found.empty() ? usual : found[0];
}

/// The last parts of `chosen`, if those name none of `others`.
inline std::set<std::string> shortest_names(const std::vector<std::string>& chosen,
                                            const std::vector<std::string>& others) {
  std::set<std::string> names;
  for (const std::string& path : chosen) {
    const std::string last = path.substr(path.rfind('.') + 1);
    const bool is_clear = std::none_of(others.begin(), others.end(),
                                       [&](const std::string& other) { return ends_with_name(other, last); });
    names.insert(is_clear ? last : path);
  }
  return names;
}

struct AdapterSummary {
  std::map<std::string, AdapterShape> layers;
  bool transposed = false;
};

SG_DETAIL_OUTLINE inline void save_adapters(const std::filesystem::path& folder, const Inventory& module,
                                            const AdapterSummary& summary, const AdapterHints& hints) {
  constexpr const char* op = "lora::save";
  if (summary.layers.empty()) fail(op, "the module has no adapters");
  const AdapterShape& first = summary.layers.begin()->second;
  Json config{{"peft_type", "LORA"},
              {"base_model_name_or_path", hints.base},
              {"inference_mode", true},
              {"task_type", hints.task.empty() ? Json() : Json(hints.task)},
              {"r", first.rank},
              {"lora_alpha", first.alpha},
              {"lora_dropout", first.dropout},
              {"use_rslora", first.use_rslora},
              {"fan_in_fan_out", summary.transposed},
              {"bias", "none"}};
  std::vector<std::string> adapted;
  for (const auto& [name, shape] : summary.layers) {
    if (shape.dropout != first.dropout || shape.use_rslora != first.use_rslora)
      fail(op, "the adapters differ in lora_dropout or use_rslora");
    if (shape.rank != first.rank) config["rank_pattern"]["^" + name] = shape.rank;
    if (shape.alpha != first.alpha) config["alpha_pattern"]["^" + name] = shape.alpha;
    adapted.push_back(name);
  }
  // What has changed since the base was frozen goes too, or it would be lost.
  std::set<std::string> whole;
  for (const Inventory::Entry& entry : module.tensors) {
    if (!entry.is_parameter || is_adapter(entry.name)) continue;
    const Leaf& leaf = static_cast<Leaf&>(*entry.variable->node);
    if (!leaf.active && (leaf.base_digest == 0 || leaf.base_digest == digest_of_weight(entry.variable->array)))
      continue;
    const auto head = std::find_if(hints.trained.begin(), hints.trained.end(),
                                   [&](const std::string& name) { return lies_in(entry.name, {name}); });
    const std::string owner = entry.name.substr(0, entry.name.rfind('.'));
    if (owner == entry.name || summary.layers.contains(owner)) {
      fail(op, in_quotes(entry.name),
           " is trained too, and PEFT's files have no place for it; lora::merge, and save the whole module");
    }
    whole.insert(head != hints.trained.end() ? *head : owner);
  }
  std::vector<std::string> others;
  for (const Inventory::Line& line : module.modules) {
    if (!summary.layers.contains(line.path)) others.push_back(line.path);
  }
  config["target_modules"] = shortest_names(adapted, others);
  if (!whole.empty()) config["modules_to_save"] = whole;

  StateDict state;
  state.metadata["format"] = "pt";
  for (const Inventory::Entry& entry : module.tensors) {
    if (!entry.is_saved || !(is_adapter(entry.name) || lies_in(entry.name, {whole.begin(), whole.end()}))) continue;
    adopt(state, text(peft_prefix, entry.name), snapshot(entry.variable->array));
  }
  make_folder(op, folder);
  write_state(op, folder / "adapter_model.safetensors", state);
  write_text_file(op, folder / "adapter_config.json",
                  config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace detail

namespace lora {

/// Writes the adapters, and any module that is trained whole, as PEFT's `from_pretrained` reads them.
template <nn::Module M>
void save(const std::filesystem::path& folder, const M& module) {
  detail::AdapterSummary summary;
  detail::for_each_linear("lora::save", module, [&](const std::string& name, const auto& layer) {
    if (!layer.lora_A.defined()) return;
    summary.layers[name] = {layer.lora_A.size(0), layer.variant.lora_alpha, layer.variant.lora_dropout,
                            layer.variant.use_rslora};
    summary.transposed = layer.variant.transposed;
  });
  detail::save_adapters(folder, detail::inventory_of(module, true), summary, detail::hints_of(module));
}

/// Attaches the adapters of a folder, or of a name in the hub's local cache, in place of any that the module has. They
/// can be trained further. Throws, and changes nothing, if they do not fit.
template <nn::Module M>
void load(const std::filesystem::path& name, M& module) {
  constexpr const char* op = "lora::load";
  const std::filesystem::path folder = detail::model_folder(op, name);
  const detail::Json tree = detail::read_json_file(op, folder / "adapter_config.json");
  const detail::Settings config(op, folder / "adapter_config.json", tree);
  detail::check_peft_config(config);
  const detail::InputFile file(op, folder / "adapter_model.safetensors");
  const StateDict state =
      io::load(file.path()).renamed([rename = detail::hints_of(module).current_name](const std::string& key) {
        return rename(key.substr(key.starts_with(detail::peft_prefix) ? detail::peft_prefix.size() : 0));
      });

  std::map<std::string, detail::AdapterShape> shapes;
  std::map<std::string, std::pair<Shape, Dtype>> places;
  std::vector<std::string> trained;
  for (const detail::Settings& item : config["modules_to_save"].items()) trained.push_back(item.as<std::string>());
  for (const auto& entry : detail::inventory_of(module).tensors) {
    const detail::Array& a = entry.variable->array;
    if (detail::lies_in(entry.name, trained) && !detail::is_adapter(entry.name))
      places[entry.name] = {a.shape, a.kind->dtype};
  }
  detail::for_each_linear(op, module, [&]<class P, class D>(const std::string& path, const nn::Linear<P, D>& layer) {
    const std::string start = path.empty() ? "" : path + ".";
    if (layer.variant.is_head || (!state.contains(start + "lora_A.weight") && !state.contains(start + "lora_B.weight")))
      return;
    const detail::AdapterShape& shape =
        shapes[path] = {detail::for_layer(config["rank_pattern"], config["r"], path).size(8),
                        detail::for_layer(config["alpha_pattern"], config["lora_alpha"], path).number(8),
                        config["lora_dropout"].probability(0), config["use_rslora"].flag(false)};
    shape.check(op);
    for (const auto& [key, size] : {std::pair{start + "lora_A.weight", Shape{shape.rank, layer.in_features}},
                                    {start + "lora_B.weight", Shape{layer.out_features, shape.rank}}}) {
      if (!state.contains(key)) file.fail("it lacks ", detail::in_quotes(key));
      places[key] = {size, dtype_of<Weight<P>>};
    }
  });
  for (const std::string& key : state.keys()) {
    if (!places.contains(key))
      file.fail("it has ", detail::in_quotes(key), ", and the module has no such layer that takes an adapter");
    const auto& [shape, dtype] = places.at(key);
    if (state.shape(key) != shape || !detail::converts_on_load(state.dtype(key), dtype) ||
        detail::first_overflow(detail::stored(state, key), dtype) != 0) {
      file.fail(detail::in_quotes(key), " is ", state.dtype(key), " ", state.shape(key),
                ", and does not fit the module's ", dtype, " ", shape);
    }
  }
  if (shapes.empty()) file.fail("it has no adapters");

  detail::for_each_linear(op, module, [&]<class P, class D>(const std::string& path, nn::Linear<P, D>& layer) {
    layer.lora_A = nn::Parameter<P, D>();
    layer.lora_B = nn::Parameter<P, D>();
    if (shapes.contains(path)) detail::add_adapter(layer, shapes.at(path), false);
  });
  detail::inventory_of(module).load(state, {.strict = false});
  detail::freeze_base(detail::inventory_of(module), trained);
}

}  // namespace lora
}  // namespace samegrad
