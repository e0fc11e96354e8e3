// Python's operators and subscripts on a template's values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include "samegrad/text/jinja/value.hpp"

namespace samegrad::detail::jinja {

inline bool holds_item(const Value& container, const Value& item) {
  if (container.type == Value::Type::string) {
    return container.string().bytes.find(item.string().bytes) != std::string::npos;
  }
  const Value::List all = container.elements();
  return std::find(all.begin(), all.end(), item) != all.end();
}

inline Value arithmetic(const std::string& op, const Value& a, const Value& b) {
  if (op == "/" || a.type == Value::Type::real || b.type == Value::Type::real) {
    refuse("arithmetic on floats is not supported");
  }
  const Index x = a.integer;
  const Index y = b.integer;
  Index result = 0;
  if (op == "//" || op == "%") {
    if (y == 0 || x == INT64_MIN) refuse("a division has no result");
    const bool rounded_up = x % y != 0 && (x < 0) != (y < 0);
    return Value(op == "//" ? x / y - (rounded_up ? 1 : 0) : x % y + (rounded_up ? y : 0));
  }
  if (op == "+"   ? __builtin_add_overflow(x, y, &result)
      : op == "-" ? __builtin_sub_overflow(x, y, &result)
                  : __builtin_mul_overflow(x, y, &result)) {
    refuse("an integer overflows");
  }
  return Value(result);
}

SG_DETAIL_OUTLINE inline Value apply_operator(const std::string& op, const Value& a, const Value& b, Budget& budget) {
  using Type = Value::Type;
  budget.spend_on(a);
  if (op == "==" || op == "!=") return Value((a == b) == (op == "=="));
  budget.spend_on(b);
  if (op == "in") return Value(holds_item(b, a));
  const bool strings = a.type == Type::string && b.type == Type::string;
  const bool numbers = a.is_number() && b.is_number();
  if (op == "~" || (op == "+" && strings)) return Value(std::move(a.printed() += b.printed()));
  if ((op[0] == '<' || op[0] == '>') && (strings || numbers)) {
    const bool less = strings ? a.string().bytes < b.string().bytes : a.number() < b.number();
    return Value(a == b ? op.size() == 2 : less == (op[0] == '<'));
  }
  if (numbers) return arithmetic(op, a, b);
  if (op == "+" && a.type == Type::list && b.type == Type::list) {
    Value::List both = a.members();
    both.insert(both.end(), b.members().begin(), b.members().end());
    return Value(std::move(both));
  }
  if (op != "*" || a.type != Type::string) refuse("cannot apply ", op, " to ", a.type_name(), " and ", b.type_name());
  Text repeats;
  for (Index i = 0; i < b.whole(); ++i) {
    budget.spend_on(a);
    repeats += a.string();
  }
  return Value(std::move(repeats));
}

inline Value item_of(const Value& object, const Value& key, Budget& budget) {
  if (!object.defined()) refuse("it reads ", in_quotes(key.printed().bytes), " of something undefined");
  if (object.type != Value::Type::list) budget.spend(object.size());
  if (object.has_keys()) return object.at(key);
  if (key.type != Value::Type::integer || object.size() == 0) return {};
  const auto pick = [&](const Value::List& all) {
    const Index at = key.integer < 0 ? key.integer + std::ssize(all) : key.integer;
    return at < 0 || at >= std::ssize(all) ? Value() : all[static_cast<std::size_t>(at)];
  };
  return object.type == Value::Type::list ? pick(object.members()) : pick(object.elements());
}

inline Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& stride) {
  using Type = Value::Type;
  if (object.type != Type::list && object.type != Type::string) refuse("cannot slice ", object.type_name());
  const Value::List all = object.elements();
  const Index size = std::ssize(all);
  const Index step = stride.type == Type::none ? 1 : std::clamp(stride.whole(), -size - 1, size + 1);
  if (step == 0) refuse("a slice's step is 0");
  const Index low = step < 0 ? -1 : 0;
  const auto bound = [&](const Value& given, bool at_low) {
    if (given.type == Type::none) return at_low ? low : low + size;
    return std::clamp(given.whole() + (given.whole() < 0 ? size : 0), low, low + size);
  };
  Value::List taken;
  for (Index i = bound(start, step > 0), end = bound(stop, step < 0); step > 0 ? i < end : i > end; i += step) {
    taken.push_back(all[static_cast<std::size_t>(i)]);
  }
  if (object.type == Type::list) return Value(std::move(taken));
  Text joined;
  for (const Value& letter : taken) joined += letter.string();
  return Value(std::move(joined));
}

}  // namespace samegrad::detail::jinja
