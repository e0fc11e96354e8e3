// Low-rank adapters (Hu and others, 2021) on the linear layers of any module.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/io/frozen_base.hpp"
#include "samegrad/pretrained/varied_linear.hpp"

namespace samegrad {
namespace lora {

/// The names are those of PEFT's `LoraConfig`.
struct Options {
  std::int64_t r = 8;
  double lora_alpha = 8;
  /// The last parts of the layers' names, such as "q_proj". With none, every linear layer but the model's head.
  std::vector<std::string> target_modules = {};
  double lora_dropout = 0;
  /// Scales by alpha / sqrt(r), and not alpha / r.
  bool use_rslora = false;
  /// Modules that are trained whole and saved with the adapters. A classifier's head always is.
  std::vector<std::string> modules_to_save = {};
};

}  // namespace lora

namespace detail {

inline bool ends_with_name(std::string_view path, std::string_view name) {
  return path.ends_with(name) && (path.size() == name.size() || path[path.size() - name.size() - 1] == '.');
}

inline bool is_adapter(std::string_view key) {
  return ends_with_name(key, "lora_A.weight") || ends_with_name(key, "lora_B.weight");
}

/// Whether a tensor lies in a module that one of `names` ends the path of.
inline bool lies_in(const std::string& key, const std::vector<std::string>& names) {
  return std::any_of(names.begin(), names.end(),
                     [&](const std::string& name) { return ("." + key).find("." + name + ".") != std::string::npos; });
}

template <class M>
AdapterHints hints_of(const M& module) {
  if constexpr (requires { module.samegrad_adapter_hints(); }) {
    return module.samegrad_adapter_hints();
  } else {
    return {};
  }
}

/// The settings of one layer's adapter.
struct AdapterShape {
  Index rank;
  double alpha;
  double dropout;
  bool use_rslora;

  void check(const char* op) const {
    if (rank < 1 || rank > 65536) fail(op, "r must be from 1 to 65,536, got ", rank);
    if (!std::isfinite(alpha)) fail(op, "lora_alpha must be finite, got ", alpha);
    check_dropout_rate(op, dropout);
  }
};

/// Unless it `draws`, the adapter's values are left to the caller.
template <class P, class D>
void add_adapter(nn::Linear<P, D>& layer, const AdapterShape& shape, bool draws) {
  const OnDevice on(layer.packed.defined() ? layer.packed.device() : layer.weight.device());
  layer.lora_A = new_parameter<P, D>("lora::attach", {shape.rank, layer.in_features});
  layer.lora_B = new_parameter<P, D>("lora::attach", {layer.out_features, shape.rank});
  if (draws) reset_product(layer.lora_A, {});
  nn::init::zeros_(layer.lora_B);
  layer.variant.lora_alpha = shape.alpha;
  layer.variant.lora_dropout = shape.dropout;
  layer.variant.use_rslora = shape.use_rslora;
  layer.varied_forward = &varied_forward<P, D>;
}

/// Freezes all but the adapters and the modules that are `trained`, and notes the frozen values for checkpoints.
SG_DETAIL_OUTLINE inline void freeze_base(const Inventory& module, const std::vector<std::string>& trained) {
  for (const Inventory::Entry& entry : module.tensors) {
    if (!entry.is_parameter) continue;
    Leaf& leaf = static_cast<Leaf&>(*entry.variable->node);
    leaf.active = is_adapter(entry.name) || lies_in(entry.name, trained);
    leaf.base_digest = leaf.active ? 0 : digest_of_weight(entry.variable->array);
    if (!leaf.active) leaf.clear_gradient();
  }
}

inline void check_trainable(const char* op, const Inventory& module, const std::string& name) {
  bool found = false;
  for (const Inventory::Entry& entry : module.tensors) {
    if (!lies_in(entry.name, {name})) continue;
    if (is_packed_weight(entry)) fail(op, "the module ", in_quotes(name), " is packed, and cannot be trained whole");
    found = true;
  }
  if (!found) fail(op, "modules_to_save has ", in_quotes(name), ", and no module has that name");
}

}  // namespace detail

namespace lora {

/// Gives linear layers an adapter that starts as no change, and freezes the rest. Make optimizers and a `DataParallel`
/// afterwards. Throws, and changes nothing, if a name matches no layer or the module has adapters.
template <nn::Module M>
void attach(M& module, const Options& options = {}) {
  constexpr const char* op = "lora::attach";
  const detail::AdapterShape shape{options.r, options.lora_alpha, options.lora_dropout, options.use_rslora};
  shape.check(op);
  std::vector<std::string> trained = detail::hints_of(module).trained;
  trained.insert(trained.end(), options.modules_to_save.begin(), options.modules_to_save.end());
  for (const std::string& name : trained) detail::check_trainable(op, detail::inventory_of(module), name);
  std::vector<std::string> candidates;
  detail::for_each_linear(op, module, [&](const std::string& name, const auto& layer) {
    if (layer.lora_A.defined()) detail::fail(op, "the module has adapters already; lora::merge them first");
    if (!layer.variant.is_head && !detail::lies_in(name + ".", trained)) candidates.push_back(name);
  });
  if (candidates.empty()) detail::fail(op, "the module has no linear layer that takes an adapter");
  std::vector<std::string> chosen = options.target_modules.empty() ? candidates : std::vector<std::string>{};
  for (const std::string& target : options.target_modules) {
    const std::size_t before = chosen.size();
    std::copy_if(candidates.begin(), candidates.end(), std::back_inserter(chosen),
                 [&](const std::string& name) { return detail::ends_with_name(name, target); });
    if (chosen.size() == before) {
      detail::fail(op, "target_modules has ", detail::in_quotes(target),
                   ", which ends the name of no linear layer that takes an adapter, such as \"", candidates[0], "\"");
    }
  }
  detail::for_each_linear(op, module, [&](const std::string& name, auto& layer) {
    if (std::find(chosen.begin(), chosen.end(), name) != chosen.end()) detail::add_adapter(layer, shape, true);
  });
  detail::freeze_base(detail::inventory_of(module), trained);
}

/// Adds each adapter to its weight, and removes it. A packed weight is unpacked for that, since rounding would undo the
/// change. What was frozen stays frozen.
template <nn::Module M>
void merge(M& module) {
  const NoGrad no_grad;
  bool found = false;
  detail::for_each_linear(
      "lora::merge", module, [&]<class P, class D>(const std::string& /*name*/, nn::Linear<P, D>& layer) {
        if (!layer.lora_A.defined()) return;
        using W = detail::Wide<Weight<P>>;
        const Tensor<W, D> scaled = cast<W>(layer.lora_A) * detail::lora_scale(layer);
        const Tensor<W, D> sum = detail::matrix_of(layer) + linear(cast<W>(layer.lora_B), scaled.t());
        layer.weight = nn::Parameter<P, D>(cast<Weight<P>>(layer.variant.transposed ? sum.t() : sum).contiguous());
        layer.weight.requires_grad_(false);
        layer.packed = nn::Buffer<std::int32_t, D>();
        layer.variant.format = Weights::float32;
        layer.lora_A = nn::Parameter<P, D>();
        layer.lora_B = nn::Parameter<P, D>();
        found = true;
      });
  if (!found) detail::fail("lora::merge", "the module has no adapters");
}

}  // namespace lora
}  // namespace samegrad
