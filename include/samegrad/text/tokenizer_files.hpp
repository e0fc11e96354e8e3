// Reads a folder's tokenizer as transformers does. For the classes below, that takes only the vocabulary from
// `tokenizer.json`, and builds the other stages from the class and `tokenizer_config.json`.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "samegrad/io/hub.hpp"
#include "samegrad/text/pipeline.hpp"

namespace samegrad::detail::tokens {

inline constexpr std::array tokenizer_file_names{"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                                                 "chat_template.jinja"};

/// The stages of each class, and under "named" its special tokens unless the configuration has others.
inline const Json& tokenizer_classes() {
  static const Json classes = Json::parse(R"json({
    "GPT2Tokenizer": {
      "normalizer": null, "pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
      "model": {"unk_token": null, "fuse_unk": false, "byte_fallback": false, "ignore_merges": false, "dropout": null},
      "named": {"unk_token": "<|endoftext|>", "bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}},
    "RobertaTokenizer": {
      "normalizer": null, "pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
      "model": {"unk_token": null, "fuse_unk": false, "byte_fallback": false, "ignore_merges": false, "dropout": null},
      "named": {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>",
                "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"}},
    "Qwen2Tokenizer": {
      "normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex":
"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
        }},
        {"type": "ByteLevel", "use_regex": false}]},
      "model": {"unk_token": null, "fuse_unk": false, "byte_fallback": false, "ignore_merges": false, "dropout": null},
      "named": {"unk_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"}},
    "LlamaTokenizer": {
      "normalizer": null, "pre_tokenizer": {"type": "Metaspace", "split": false},
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1}]},
      "model": {"unk_token": null, "fuse_unk": true, "byte_fallback": true, "ignore_merges": false, "dropout": null},
      "named": {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}},
    "BertTokenizer": {
      "normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"},
      "decoder": {"type": "WordPiece"}, "model": {},
      "named": {"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]",
                "mask_token": "[MASK]"}},
    "XLMRobertaTokenizer": {
      "normalizer": null, "decoder": {"type": "Metaspace"}, "model": {"unk_id": 3, "byte_fallback": false},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}]},
      "named": {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>",
                "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"}},
    "T5Tokenizer": {
      "normalizer": null, "decoder": {"type": "Metaspace"}, "model": {"unk_id": 2, "byte_fallback": false},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace"}]},
      "named": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}}
  })json");
  return classes;
}

class TokenizerFiles {
 public:
  SG_DETAIL_OUTLINE TokenizerFiles(const char* op, const std::filesystem::path& place)
      : op_(op),
        folder_(place),
        stages_(read_json_file(op, place / "tokenizer.json")),
        config_(read_json_if_present(op, place / "tokenizer_config.json")) {
    if (!config_.contains("added_tokens_decoder")) {
      config_.update(read_json_if_present(op, place / "special_tokens_map.json"));
    }
    if (!stages()["model"].json().is_object()) stages()["model"].wrong("an object");
    class_ = class_name();
    if (tokenizer_classes().contains(class_)) rebuild_as(class_);
    collect_added_tokens();
  }

  Settings stages() const { return {op_, folder_ / "tokenizer.json", stages_}; }
  Settings config() const { return {op_, folder_ / "tokenizer_config.json", config_}; }

  /// Such as "eos_token", with their text.
  SG_DETAIL_OUTLINE std::map<std::string, std::string> named_tokens() const {
    std::map<std::string, std::string> named;
    for (auto item = config_.begin(); item != config_.end(); ++item) {
      if (item.key().ends_with("_token") && (item->is_string() || item->is_object())) {
        named[item.key()] = content_of(config()[item.key().c_str()]);
      }
    }
    return named;
  }

  /// By name. The class is written out, since it may have come from a `config.json` that is not saved with them.
  SG_DETAIL_OUTLINE std::map<std::string, std::string> sources() const {
    std::map<std::string, std::string> all;
    for (const char* file : tokenizer_file_names) {
      if (is_file(folder_ / file)) all[file] = read_text_file(op_, folder_ / file);
    }
    Json config = read_json_if_present(op_, folder_ / "tokenizer_config.json");
    config["tokenizer_class"] = class_.empty() ? "PreTrainedTokenizerFast" : class_;
    all["tokenizer_config.json"] = config.dump(2) + "\n";
    return all;
  }

  /// By name; a lone one is "default".
  SG_DETAIL_OUTLINE std::map<std::string, std::string> chat_templates() const {
    const std::filesystem::path file = folder_ / "chat_template.jinja";
    if (is_file(file)) return {{"default", read_text_file(op_, file)}};
    const Settings field = config()["chat_template"];
    if (field.json().is_string()) return {{"default", field.as<std::string>()}};
    std::map<std::string, std::string> all;
    for (const Settings& one : field.items()) all[one["name"].as<std::string>()] = one["template"].as<std::string>();
    return all;
  }

 private:
  static std::string content_of(const Settings& token) {
    return (token.json().is_object() ? token["content"] : token).as<std::string>();
  }

  /// Empty for a class that takes the file as it is.
  SG_DETAIL_OUTLINE std::string class_name() const {
    const Json model_tree = read_json_if_present(op_, folder_ / "config.json");
    const Settings model(op_, folder_ / "config.json", model_tree);
    const std::string type = model["model_type"].string("");
    const std::map<std::string, std::string> usual{
        {"gpt2", "GPT2"},   {"bert", "Bert"}, {"roberta", "Roberta"}, {"xlm-roberta", "XLMRoberta"}, {"qwen2", "Qwen2"},
        {"qwen3", "Qwen2"}, {"t5", "T5"}};
    std::string name = config()["tokenizer_class"].string(
        model["tokenizer_class"].string(usual.contains(type) ? usual.at(type) + "Tokenizer" : ""));
    if (name.ends_with("Fast")) name.resize(name.size() - 4);
    if (type == "qwen2") return "Qwen2Tokenizer";
    const bool by_bytes = stages()["pre_tokenizer"].json().dump().find("\"ByteLevel\"") != std::string::npos;
    return type == "mistral" || (name == "LlamaTokenizer" && by_bytes) ? "" : name;
  }

  SG_DETAIL_OUTLINE void rebuild_as(const std::string& name) {
    const Json& fixed = tokenizer_classes()[name];
    Json charsmap;
    for (const Settings& step : steps_of(stages()["normalizer"], "normalizers")) {
      if (step["type"].json() == "Precompiled") charsmap = step.json();
    }
    for (const char* stage : {"normalizer", "pre_tokenizer", "decoder"}) stages_[stage] = fixed[stage];
    stages_["model"].update(fixed["model"]);
    Json named = fixed["named"];
    named.update(config_);
    config_ = std::move(named);

    Json& cutting = stages_["pre_tokenizer"];
    Json& last_cut = cutting.contains("pretokenizers") ? cutting["pretokenizers"].back() : cutting;
    const Settings prefix = config()["add_prefix_space"];
    if (last_cut["type"] == "ByteLevel") {
      last_cut["add_prefix_space"] = prefix.flag(false);
    } else if (name == "LlamaTokenizer") {
      last_cut["prepend_scheme"] = !prefix.flag(true) ? "never" : config()["legacy"].flag(false) ? "always" : "first";
      stages_["decoder"]["decoders"].back()["start"] = prefix.flag(true) ? 1 : 0;
    } else if (name == "BertTokenizer") {
      stages_["normalizer"].update({{"lowercase", config()["do_lower_case"].flag(true)},
                                    {"handle_chinese_chars", config()["tokenize_chinese_chars"].flag(true)},
                                    {"strip_accents", config()["strip_accents"].json()}});
    } else {
      stages_["normalizer"] = charsmap;
      last_cut["add_prefix_space"] = stages_["decoder"]["add_prefix_space"] =
          name == "T5Tokenizer" || prefix.flag(true);
    }
  }

  /// The configuration's take the place of the file's, and a named token that is only in the vocabulary is added.
  SG_DETAIL_OUTLINE void collect_added_tokens() {
    std::map<std::string, Json> by_content;
    for (const Settings& token : stages()["added_tokens"].items()) {
      by_content[token["content"].as<std::string>()] = token.json();
    }
    const Settings listed = config()["added_tokens_decoder"];
    if (listed.present() && !listed.json().is_object()) listed.wrong("an object");
    for (auto item = listed.json().begin(); item != listed.json().end(); ++item) {
      Json& token = by_content[listed[item.key().c_str()]["content"].as<std::string>()];
      token.update(*item);
      if (!token.contains("id")) token["id"] = Json::parse(item.key(), nullptr, false);
    }
    const auto make_special = [&](const std::string& content) {
      if (by_content.contains(content)) return;
      const Json& id = member(stages()["model"]["vocab"].json(), content.c_str());
      if (!id.is_null()) by_content[content] = {{"id", id}, {"content", content}, {"special", true}};
    };
    for (const auto& [name, content] : named_tokens()) make_special(content);
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      if (!config()[key].json().is_array()) continue;
      for (const Settings& token : config()[key].items()) make_special(content_of(token));
    }
    Json& all = stages_["added_tokens"] = Json::array();
    for (auto& [content, token] : by_content) all.push_back(std::move(token));
  }

  const char* op_;
  std::filesystem::path folder_;
  Json stages_;
  Json config_;
  std::string class_;
};

}  // namespace samegrad::detail::tokens
