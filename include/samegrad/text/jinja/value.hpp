// The values of a template. Strings remember where each of their bytes came from, so that a message's content can be
// told from the template's own text however it was cut and joined.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/io/formats/json.hpp"
#include "samegrad/text/unicode.hpp"

namespace samegrad::detail::jinja {

using OrderedJson = nlohmann::ordered_json;

inline constexpr int max_depth = 64;

/// The renderer adds the line.
template <class... Parts>
[[noreturn]] void refuse(Parts... parts) {
  throw std::domain_error(text(parts...));
}

/// One of these two, or `first_message` and a message's number.
using Origin = char32_t;
inline constexpr Origin from_template = 0;
inline constexpr Origin from_data = 1;
inline constexpr Origin first_message = 2;

struct Text {
  Text() = default;
  explicit Text(std::string_view words, Origin origin = from_template) : bytes(words), origins(words.size(), origin) {}

  Text& operator+=(const Text& more) {
    bytes += more.bytes;
    origins += more.origins;
    return *this;
  }
  Text part(std::size_t at, std::size_t length = std::string::npos) const {
    Text out;
    out.bytes = bytes.substr(at, length);
    out.origins = origins.substr(at, length);
    return out;
  }
  /// `view` lies in `bytes`.
  Text part(std::string_view view) const {
    return part(static_cast<std::size_t>(view.data() - bytes.data()), view.size());
  }
  /// Other words, made from all of these.
  Text rewritten(std::string_view words) const {
    return Text(words, origins.empty() ? from_template : *std::max_element(origins.begin(), origins.end()));
  }

  std::string bytes;
  std::u32string origins;
};

/// Cheap to copy. Only a namespace can be changed.
class Value {
 public:
  enum class Type : std::uint8_t { undefined, none, boolean, integer, real, string, list, dict, space };
  using List = std::vector<Value>;

  Value() = default;
  explicit Value(Type of) : type(of) {}
  explicit Value(bool truth) : type(Type::boolean), integer(truth ? 1 : 0) {}
  explicit Value(Index number) : type(Type::integer), integer(number) {}
  explicit Value(double number) : type(Type::real), real(number) {}
  explicit Value(Text words) : type(Type::string), text_(std::make_shared<const Text>(std::move(words))) {}
  /// A dict or a namespace has each key before its value.
  explicit Value(List members, Type of = Type::list) : type(of), items_(std::make_shared<List>(std::move(members))) {
    for (const Value& item : *items_) depth_ = std::max(depth_, item.depth_ + 1);
    if (depth_ > max_depth) refuse("a value nests too deeply, or holds a namespace");
    if (of == Type::space) depth_ = max_depth;  // so that none can hold itself
  }

  static Value from_json(const OrderedJson& json, Origin origin, int depth = 0) {
    if (depth > max_depth) refuse("a value nests too deeply");
    if (json.is_string()) {
      unicode::check("apply_chat_template", json.get_ref<const std::string&>());
      return Value(Text(json.get_ref<const std::string&>(), origin));
    }
    if (json.is_boolean()) return Value(json.get<bool>());
    if (json.is_number()) return json.is_number_float() ? Value(json.get<double>()) : Value(json.get<Index>());
    if (!json.is_structured()) return Value(Type::none);
    List members;
    for (auto item = json.begin(); item != json.end(); ++item) {
      if (json.is_object()) members.push_back(from_json(item.key(), origin));
      members.push_back(from_json(*item, origin, depth + 1));
    }
    return Value(std::move(members), json.is_object() ? Type::dict : Type::list);
  }

  bool defined() const { return type != Type::undefined; }
  bool is_number() const { return type == Type::boolean || type == Type::integer || type == Type::real; }
  bool has_keys() const { return type == Type::dict || type == Type::space; }
  double number() const { return type == Type::real ? real : static_cast<double>(integer); }
  std::size_t size() const { return text_ ? text_->bytes.size() : items_ ? items_->size() : 0; }
  bool truth() const { return is_number() ? number() != 0 : size() > 0 || type == Type::space; }

  const char* type_name() const {
    constexpr const char* names[] = {"undefined", "none",   "a boolean", "an integer", "a float",
                                     "a string",  "a list", "a dict",    "a namespace"};
    return names[static_cast<int>(type)];
  }

  const Text& string() const {
    if (!text_) refuse("a string is needed where there is ", type_name());
    return *text_;
  }
  Index whole() const {
    if (type != Type::integer && type != Type::boolean) refuse("an integer is needed where there is ", type_name());
    return integer;
  }
  const List& members() const { return *items_; }

  /// What a loop goes over.
  List elements() const {
    List out;
    if (type == Type::list) return *items_;
    if (type == Type::string) {
      unicode::for_each(text_->bytes, [&](unicode::Char, std::string_view own) { out.emplace_back(text_->part(own)); });
    } else if (type == Type::dict) {
      for (std::size_t i = 0; i < size(); i += 2) out.push_back(members()[i]);
    } else if (defined()) {
      refuse("cannot loop over ", type_name());
    }
    return out;
  }

  /// Undefined if there is no such key.
  Value at(const Value& key) const {
    for (std::size_t i = 0; has_keys() && i < size(); i += 2) {
      if (members()[i] == key) return members()[i + 1];
    }
    return {};
  }

  void set(const Value& key, const Value& value) const {
    if (value.depth_ >= max_depth) refuse("a namespace cannot hold a namespace");
    for (std::size_t i = 0; i < size(); i += 2) {
      if (members()[i] != key) continue;
      (*items_)[i + 1] = value;
      return;
    }
    items_->insert(items_->end(), {key, value});
  }

  bool operator==(const Value& other) const {
    if (is_number() && other.is_number()) return number() == other.number();
    if (type != other.type || size() != other.size()) return false;
    if (text_) return text_->bytes == other.text_->bytes;
    if (items_ == other.items_) return true;
    if (type == Type::list) return *items_ == *other.items_;
    for (std::size_t i = 0; i < size(); i += 2) {
      if (other.at(members()[i]) != members()[i + 1]) return false;
    }
    return true;
  }

  /// As `{{ }}` shows it.
  Text printed() const {
    if (text_) return *text_;
    if (items_) refuse("printing ", type_name(), " is not supported");
    if (type == Type::boolean) return Text(truth() ? "True" : "False");
    if (type == Type::real) return Text(Json(real).dump());
    return Text(type == Type::integer ? text(integer) : defined() ? "None" : "");
  }

  /// The bytes and members in all, with what is shared counted each time.
  std::size_t weight(std::size_t limit) const {
    std::size_t total = 1 + (text_ ? size() : 0);
    for (std::size_t i = 0; items_ && i < size() && total <= limit; ++i) total += members()[i].weight(limit - total);
    return total;
  }

  Type type = Type::undefined;
  Index integer = 0;
  double real = 0;

 private:
  std::shared_ptr<const Text> text_;
  std::shared_ptr<List> items_;
  int depth_ = 0;
};

/// Bounds the time and the memory of a rendering.
class Budget {
 public:
  explicit Budget(std::size_t units) : left_(units) {}

  void spend(std::size_t units) {
    if (units > left_) refuse("it does too much work for messages of this size");
    left_ -= units;
  }
  void spend_on(const Value& value) { spend(value.weight(left_)); }

 private:
  std::size_t left_;
};

}  // namespace samegrad::detail::jinja
