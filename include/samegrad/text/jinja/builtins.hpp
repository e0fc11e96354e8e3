// The filters, tests, methods and functions that a template may call.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <ctime>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "samegrad/text/jinja/operators.hpp"

namespace samegrad::detail::jinja {

class Call {
 public:
  std::string name;
  Value self;
  Value::List positional;
  Value::List named;  // each name before its value
  Budget& budget;

  SG_DETAIL_OUTLINE bool test() const {
    for (const auto& [word, op] : {std::pair{"equalto", "=="},
                                   {"eq", "=="},
                                   {"==", "=="},
                                   {"ne", "!="},
                                   {"!=", "!="},
                                   {"in", "in"},
                                   {"lt", "<"},
                                   {"gt", ">"}}) {
      if (name == word) return apply_operator(op, self, arguments({"other"})[0], budget).truth();
    }
    arguments({});
    if (name == "defined" || name == "undefined") return self.defined() == (name == "defined");
    if (name == "true" || name == "false") return self.type == Type::boolean && self.truth() == (name == "true");
    if (name == "odd" || name == "even") return (self.whole() % 2 != 0) == (name == "odd");
    if (name == "number") return self.is_number();
    if (name == "iterable" || name == "sequence") {
      return !self.is_number() && self.type != Type::none && self.type != Type::space;
    }
    for (const auto& [word, type] : {std::pair{"none", Type::none},
                                     {"string", Type::string},
                                     {"mapping", Type::dict},
                                     {"boolean", Type::boolean},
                                     {"integer", Type::integer},
                                     {"float", Type::real}}) {
      if (name == word) return self.type == type;
    }
    unknown("test");
  }

  SG_DETAIL_OUTLINE Value filter() const {
    if (name == "default" || name == "d") {
      const Value::List given = arguments({"default_value", "boolean"});
      if (self.defined() && (self.truth() || !given[1].truth())) return self;
      return given[0].defined() ? given[0] : Value(Text());
    }
    if ((name == "length" || name == "count") && self.type == Type::list) return Value(std::ssize(self.members()));
    budget.spend_on(self);
    if (name == "trim") return on_string(self.printed(), "strip");
    if (name == "upper" || name == "lower" || name == "replace") return on_string(self.printed(), name);
    if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") return selected();
    if (name == "map" || name == "join") return mapped();
    if (name == "tojson") {
      const Value::List given = arguments({"ensure_ascii", "indent"});
      Text out;
      append_json(out, self, given[0].truth(), given[1].is_number() ? std::clamp<Index>(given[1].whole(), 0, 64) : -1,
                  0);
      return Value(std::move(out));
    }
    arguments({});
    if (name == "string" || name == "safe") return Value(self.printed());
    if (name == "items") return self.defined() ? pairs() : Value(Value::List{});
    if (name == "length" || name == "count") return Value(std::ssize(self.elements()));
    if (name == "list") return Value(self.elements());
    if (name == "first" || name == "last") {
      return item_of(Value(self.elements()), Value(Index{name == "first" ? 0 : -1}), budget);
    }
    if (name == "reverse") return slice_of(self, Value(Type::none), Value(Type::none), Value(Index{-1}));
    unknown("filter");
  }

  SG_DETAIL_OUTLINE Value method() const {
    budget.spend(self.size());
    if (self.type == Type::string) return on_string(self.string(), name);
    if (self.type != Type::dict) refuse("cannot call ", in_quotes(name), " on ", self.type_name());
    if (name == "get") {
      const Value::List given = arguments({"key", "default"});
      return self.at(given[0]).defined() ? self.at(given[0]) : given[1].defined() ? given[1] : Value(Type::none);
    }
    arguments({});
    if (name == "items") return pairs();
    if (name != "keys" && name != "values") unknown("method");
    Value::List out;
    for (std::size_t i = name == "keys" ? 0 : 1; i < self.size(); i += 2) out.push_back(self.members()[i]);
    return Value(std::move(out));
  }

  SG_DETAIL_OUTLINE Value function() const {
    if (name == "raise_exception") refuse(excerpt(arguments({"message"})[0].printed().bytes));
    if ((name == "namespace" || name == "dict") && positional.empty()) {
      return Value(named, name == "dict" ? Type::dict : Type::space);
    }
    if (name == "strftime_now") {
      const std::time_t now = std::time(nullptr);
      std::tm local{};
      std::array<char, 256> words{};
      const Text format = arguments({"format"})[0].string();
      std::strftime(words.data(), words.size() - 1, format.bytes.c_str(), localtime_r(&now, &local));
      return Value(format.rewritten(std::string_view(words.data(), unicode::valid_length(words.data()))));
    }
    if (name != "range") unknown("function");
    const Value::List given = arguments({"start", "stop", "step"});
    const Index step = given[2].defined() ? given[2].whole() : 1;
    const Index stop = given[given[1].defined() ? 1 : 0].whole();
    if (step == 0) refuse("a range's step is 0");
    Value::List numbers;
    for (Index i = given[1].defined() ? given[0].whole() : 0; step > 0 ? i < stop : i > stop;) {
      if (numbers.size() == 100'000) refuse("a range has over 100,000 numbers");
      numbers.emplace_back(i);
      if (__builtin_add_overflow(i, step, &i)) break;
    }
    budget.spend(numbers.size());
    return Value(std::move(numbers));
  }

 private:
  using Type = Value::Type;

  [[noreturn]] void unknown(const char* kind) const { refuse("the ", kind, " ", in_quotes(name), " is not supported"); }

  /// In that order, and undefined where they are not given. Throws for any other.
  Value::List arguments(std::initializer_list<std::string_view> names) const {
    Value::List all = positional;
    if (all.size() > names.size()) refuse(in_quotes(name), " is not supported with ", all.size(), " arguments");
    all.resize(names.size());
    for (std::size_t i = 0; i < named.size(); i += 2) {
      const std::string& key = named[i].string().bytes;
      const auto* found = std::find(names.begin(), names.end(), key);
      if (found == names.end()) refuse(in_quotes(name), " is not supported with the argument ", in_quotes(key));
      all[static_cast<std::size_t>(found - names.begin())] = named[i + 1];
    }
    return all;
  }

  Value pairs() const {
    if (self.type != Type::dict) refuse("only a dict has items, and this is ", self.type_name());
    Value::List out;
    for (std::size_t i = 0; i < self.size(); i += 2) {
      out.emplace_back(Value::List{self.members()[i], self.members()[i + 1]});
    }
    return Value(std::move(out));
  }

  Value selected() const {
    const std::size_t first = name.ends_with("attr") ? 1 : 0;
    if (positional.size() < first || !named.empty()) unknown("use of the filter");
    const bool tests = positional.size() > first;
    Call check{tests ? positional[first].string().bytes : "", {}, {}, {}, budget};
    if (tests) check.positional.assign(positional.begin() + (first > 0 ? 2 : 1), positional.end());
    Value::List kept;
    for (const Value& item : self.truth() ? self.elements() : Value::List{}) {
      check.self = first > 0 ? attribute_of(item, positional[0]) : item;
      if ((tests ? check.test() : check.self.truth()) == name.starts_with("select")) kept.push_back(item);
    }
    return Value(std::move(kept));
  }

  Value attribute_of(Value item, const Value& path) const {
    for (const Value& key : split(path.string(), ".", -1)) item = item_of(item, key, budget);
    return item;
  }

  Value mapped() const {
    const Value::List given = arguments({"d", "attribute"});
    Value::List all = self.elements();
    Text joined;
    for (Value& item : all) {
      budget.spend_on(given[0]);
      if (given[1].defined()) item = attribute_of(item, given[1]);
      if (name == "join") {
        if (&item != all.data()) joined += given[0].printed();
        joined += item.printed();
      } else if (given[0].defined()) {
        item = Call{given[0].string().bytes, item, {}, {}, budget}.filter();
      }
    }
    return name == "join" ? Value(std::move(joined)) : Value(std::move(all));
  }

  static Value::List split(const Text& words, std::string_view separator, Index most) {
    if (separator.empty()) refuse("a separator is empty");
    Value::List parts;
    std::size_t done = 0;
    for (std::size_t at = 0; most-- != 0 && (at = words.bytes.find(separator, done)) != std::string::npos;) {
      parts.emplace_back(words.part(done, at - done));
      done = at + separator.size();
    }
    parts.emplace_back(words.part(done));
    return parts;
  }

  Value on_string(const Text& words, std::string_view method) const {
    if (method == "strip" || method == "lstrip" || method == "rstrip") {
      const Value listed = arguments({"chars"})[0];
      const auto drops = [&](unicode::Char code) {
        if (listed.type != Type::string) return unicode::is_space(code) || (code >= 0x1C && code <= 0x1F);
        std::string letter;
        unicode::append(letter, code);
        budget.spend_on(listed);
        return listed.string().bytes.find(letter) != std::string::npos;
      };
      return Value(words.part(unicode::stripped(words.bytes, method[0] != 'r', method[0] != 'l', drops)));
    }
    if (method == "startswith" || method == "endswith") {
      const Value wanted = arguments({"prefix"})[0];
      const Value::List all = wanted.type == Type::list ? wanted.members() : Value::List{wanted};
      budget.spend_on(wanted);
      return Value(std::any_of(all.begin(), all.end(), [&](const Value& one) {
        return method[0] == 's' ? words.bytes.starts_with(one.string().bytes)
                                : words.bytes.ends_with(one.string().bytes);
      }));
    }
    if (method == "split") {
      const Value::List given = arguments({"sep", "maxsplit"});
      return Value(
          split(words, given[0].string().bytes, given[1].defined() ? std::max<Index>(given[1].whole(), -1) : -1));
    }
    Text out;
    if (method == "replace") {
      const Value::List given = arguments({"old", "new"});
      const Value::List parts = split(words, given[0].string().bytes, -1);
      budget.spend(parts.size() * given[1].size());
      for (const Value& part : parts) (out += &part == parts.data() ? Text() : given[1].string()) += part.string();
      return Value(std::move(out));
    }
    if (method != "upper" && method != "lower") unknown("method");
    arguments({});
    if (std::any_of(words.bytes.begin(), words.bytes.end(), [](char byte) { return (byte & 0x80) != 0; })) {
      refuse(in_quotes(method), " is supported only on ASCII");
    }
    out = words;
    for (char& c : out.bytes) c = static_cast<char>(method == "upper" ? utf8proc_toupper(c) : utf8proc_tolower(c));
    return Value(std::move(out));
  }

  /// As Python's `json.dumps` writes it. A negative `indent` is none.
  void append_json(Text& out, const Value& value, bool ascii, Index indent, Index level) const {
    if (value.type == Type::string) {
      out += value.string().rewritten(Json(value.string().bytes).dump(-1, ' ', ascii));
      return;
    }
    if (value.type == Type::none || value.is_number()) {
      const char* word = value.type == Type::none ? "null" : value.truth() ? "true" : "false";
      out += value.type == Type::integer || value.type == Type::real ? value.printed() : Text(word);
      return;
    }
    const bool dict = value.type == Type::dict;
    if (!dict && value.type != Type::list) refuse("cannot write ", value.type_name(), " as JSON");
    const auto new_line = [&](Index depth) {
      if (indent < 0) return;
      budget.spend(static_cast<std::size_t>(indent * depth));
      out += Text("\n" + std::string(static_cast<std::size_t>(indent * depth), ' '));
    };
    out += Text(dict ? "{" : "[");
    for (std::size_t i = 0; i < value.size(); ++i) {
      const bool after_key = dict && i % 2 == 1;
      out += Text(after_key ? ": " : i == 0 ? "" : indent < 0 ? ", " : ",");
      if (!after_key) new_line(level + 1);
      append_json(out, dict && !after_key ? Value(value.members()[i].printed()) : value.members()[i], ascii, indent,
                  level + 1);
    }
    if (value.size() > 0) new_line(level);
    out += Text(dict ? "}" : "]");
  }
};

}  // namespace samegrad::detail::jinja
