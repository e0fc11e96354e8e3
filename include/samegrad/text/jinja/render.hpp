// Runs a template. Variables are only ever values: nothing in them is parsed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/text/jinja/builtins.hpp"
#include "samegrad/text/jinja/parser.hpp"

namespace samegrad::detail::jinja {

using Variables = std::map<std::string, Value>;

class Renderer {
 public:
  /// `line` follows the work, for a message.
  static Text render(const Node& root, Variables variables, int& line) {
    std::size_t input = 0;
    for (const auto& [name, value] : variables) input += value.weight(SIZE_MAX);
    // Templates ask whether these are defined.
    for (const char* function : {"strftime_now", "raise_exception"}) variables.emplace(function, Value(true));
    Renderer renderer(std::move(variables), 2'000'000 + 2'000 * input, line);
    renderer.run(root);
    return std::move(renderer.out_);
  }

 private:
  using Kind = Node::Kind;
  enum class Flow : std::uint8_t { onward, next_turn, out_of_loop };

  Renderer(Variables globals, std::size_t budget, int& line)
      : scopes_{std::move(globals)}, budget_(budget), line_(line) {}

  Flow run(const Node& node) {
    budget_.spend(1);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::output: {
        const Text words = evaluate(parts[0]).printed();
        budget_.spend(words.bytes.size());
        out_ += words;
        return Flow::onward;
      }
      case Kind::choice:
        return run(parts[evaluate(parts[0]).truth() ? 1 : 2]);
      case Kind::loop:
        return run_loop(parts);
      case Kind::assign:
        assign(parts[0], evaluate(parts[1]));
        return Flow::onward;
      case Kind::leave:
        return node.name == "break" ? Flow::out_of_loop : Flow::next_turn;
      default:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement); flow != Flow::onward) return flow;
        }
        return Flow::onward;
    }
  }

  Flow run_in_scope(const Node& body) {
    scopes_.emplace_back();
    const Flow flow = run(body);
    scopes_.pop_back();
    return flow;
  }

  Flow run_loop(const std::vector<Node>& parts) {
    const Value::List all = evaluate(parts[1]).elements();
    Value::List items;
    scopes_.emplace_back();
    for (const Value& item : all) {
      assign(parts[0], item);
      if (evaluate(parts[2]).truth()) items.push_back(item);
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      assign(parts[0], items[i]);
      scopes_.back()["loop"] = loop_variable(items, i);
      if (run_in_scope(parts[3]) == Flow::out_of_loop) break;
    }
    scopes_.pop_back();
    return items.empty() ? run_in_scope(parts[4]) : Flow::onward;
  }

  Value loop_variable(const Value::List& items, std::size_t at) {
    const auto i = static_cast<Index>(at);
    const Index size = std::ssize(items);
    Value::List fields;
    for (const auto& [key, value] : {std::pair{"index0", Value(i)},
                                     {"index", Value(i + 1)},
                                     {"first", Value(i == 0)},
                                     {"last", Value(i + 1 == size)},
                                     {"length", Value(size)},
                                     {"revindex", Value(size - i)},
                                     {"revindex0", Value(size - i - 1)},
                                     {"previtem", i > 0 ? items[at - 1] : Value()},
                                     {"nextitem", i + 1 < size ? items[at + 1] : Value()}}) {
      fields.insert(fields.end(), {Value(Text(key)), value});
    }
    budget_.spend(fields.size());
    return Value(std::move(fields), Value::Type::dict);
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::variable) {
      scopes_.back()[target.name] = value;
    } else if (target.kind == Kind::item) {
      const Value owner = evaluate(target.children[0]);
      if (owner.type != Value::Type::space) refuse("only a namespace's members can be set");
      owner.set(target.children[1].value, value);
    } else {
      const Value::List parts = value.elements();
      if (parts.size() != target.children.size()) refuse("cannot unpack ", parts.size(), " values");
      for (std::size_t i = 0; i < parts.size(); ++i) assign(target.children[i], parts[i]);
    }
  }

  Value lookup(const std::string& name) const {
    for (std::size_t depth = scopes_.size(); depth-- > 0;) {
      if (const auto found = scopes_[depth].find(name); found != scopes_[depth].end()) return found->second;
    }
    return {};
  }

  Value call(const Node& node) {
    Call call{node.name, {}, {}, {}, budget_};
    for (const Node& part : node.children) {
      if (node.kind != Kind::call && &part == node.children.data()) {
        call.self = evaluate(part);
      } else if (part.kind == Kind::keyword) {
        call.named.insert(call.named.end(), {Value(Text(part.name)), evaluate(part.children[0])});
      } else {
        call.positional.push_back(evaluate(part));
      }
    }
    line_ = node.line;
    if (node.kind == Kind::test) return Value(call.test());
    return node.kind == Kind::filter ? call.filter() : node.kind == Kind::method ? call.method() : call.function();
  }

  Value evaluate(const Node& node) {
    budget_.spend(1);
    line_ = node.line;
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::literal:
        return node.value;
      case Kind::variable:
        return lookup(node.name);
      case Kind::negation:
        return Value(!evaluate(parts[0]).truth());
      case Kind::choice:
        return evaluate(parts[evaluate(parts[0]).truth() ? 1 : 2]);
      case Kind::binary: {
        Value left = evaluate(parts[0]);
        if (node.name == "and" || node.name == "or")
          return left.truth() == (node.name == "or") ? left : evaluate(parts[1]);
        return apply_operator(node.name, left, evaluate(parts[1]), budget_);
      }
      case Kind::captured: {
        Text before = std::exchange(out_, {});
        run_in_scope(parts[0]);
        return Value(std::exchange(out_, std::move(before)));
      }
      case Kind::call:
      case Kind::method:
      case Kind::filter:
      case Kind::test:
        return call(node);
      default:
        return combine(node);
    }
  }

  Value combine(const Node& node) {
    Value::List values;
    for (const Node& part : node.children) values.push_back(evaluate(part));
    if (node.kind == Kind::item) return item_of(values[0], values[1], budget_);
    if (node.kind == Kind::slice) {
      budget_.spend(values[0].size());
      return slice_of(values[0], values[1], values[2], values[3]);
    }
    Value made(std::move(values), node.kind == Kind::dict ? Value::Type::dict : Value::Type::list);
    budget_.spend_on(made);
    return made;
  }

  std::vector<Variables> scopes_;
  Budget budget_;
  int& line_;
  Text out_;
};

/// Turns a refusal into an `Error` that gives the line.
template <class Work>
auto with_line(const char* op, Work work) {
  int line = 1;
  try {
    return work(line);
  } catch (const std::domain_error& error) {
    fail(op, "line ", line, " of the chat template: ", error.what());
  }
}

}  // namespace samegrad::detail::jinja
