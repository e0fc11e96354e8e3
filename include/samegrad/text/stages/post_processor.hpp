// The stage that puts special tokens round one text or a pair.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "samegrad/text/stages/sequence.hpp"
#include "samegrad/text/vocabulary.hpp"

namespace samegrad::detail::tokens {

class PostProcessor {
 public:
  SG_DETAIL_OUTLINE explicit PostProcessor(const Settings& stage) {
    bool chosen = false;
    for (const Settings& step : steps_of(stage, "processors")) {
      const auto type = step["type"].as<std::string>();
      if (type == "ByteLevel") continue;  // it changes only offsets
      if (chosen) stage.fail("has two steps that add tokens, which is not supported");
      chosen = true;
      if (type == "TemplateProcessing") {
        layouts_ = {layout_of(step["single"], step["special_tokens"], 1),
                    layout_of(step["pair"], step["special_tokens"], 2)};
      } else if (type == "BertProcessing" || type == "RobertaProcessing") {
        const Id cls = id_of(step["cls"]);
        const Id sep = id_of(step["sep"]);
        layouts_[0] = {{cls, 0}, {first, 0}, {sep, 0}};
        layouts_[1] = {{cls, 0}, {first, 0}, {sep, 0}, {second, 1}, {sep, 1}};
        if (type != "BertProcessing") layouts_[1] = {{cls, 0}, {first, 0}, {sep, 0}, {sep, 0}, {second, 0}, {sep, 0}};
      } else {
        step["type"].unsupported();
      }
    }
  }

  /// How many tokens go round that many texts.
  Index added(std::size_t texts) const {
    Index count = 0;
    for (const Slot& slot : layouts_[texts - 1]) count += slot.id >= 0 ? 1 : 0;
    return count;
  }

  void join(std::span<const Ids> texts, bool specials, Ids& ids, Ids& types) const {
    for (const auto& [id, type] : layouts_[texts.size() - 1]) {
      if (id < 0) {
        const Ids& own = texts[id == first ? 0 : 1];
        ids.insert(ids.end(), own.begin(), own.end());
      } else if (specials) {
        ids.push_back(id);
      }
      types.resize(ids.size(), type);
    }
  }

 private:
  static constexpr Id first = -1;
  static constexpr Id second = -2;

  struct Slot {
    Id id;  // or one of the two texts
    Id type;
  };

  static Id checked(const Settings& id) {
    if (id.as<Id>() < 0) id.wrong("an id");
    return id.as<Id>();
  }

  static Id id_of(const Settings& pair) {
    if (pair.items().size() != 2) pair.wrong("a token and its id");
    return checked(pair.items()[1]);
  }

  static std::vector<Slot> layout_of(const Settings& list, const Settings& specials, int texts) {
    std::vector<Slot> slots;
    for (const Settings& item : list.items()) {
      if (const Settings text = item["Sequence"]; text.present()) {
        if (texts == 1) text["id"].require("A");
        slots.push_back({text["id"].as<std::string>() == "A" ? first : second, text["type_id"].as<Id>()});
        continue;
      }
      const Settings token = item["SpecialToken"];
      const Settings ids = specials[token["id"].as<std::string>().c_str()]["ids"];
      if (!ids.present()) ids.wrong("a list");
      for (const Settings& id : ids.items()) slots.push_back({checked(id), token["type_id"].as<Id>()});
    }
    return slots;
  }

  std::array<std::vector<Slot>, 2> layouts_{{{{first, 0}}, {{first, 0}, {second, 1}}}};
};

}  // namespace samegrad::detail::tokens
