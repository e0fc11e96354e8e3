// Parses the part of Jinja that chat templates use.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/text/jinja/lexer.hpp"

namespace samegrad::detail::jinja {

struct Node {
  /// With their children.
  enum class Kind : std::uint8_t {
    literal,
    variable,
    list,     // the items
    dict,     // each key before its value
    item,     // object, key
    slice,    // object, start, stop, step
    keyword,  // an argument that has a name: its value
    call,     // the arguments
    method,   // the object, and the arguments; so are the next two
    filter,
    test,
    negation,  // the operand of `not`
    binary,    // left, right
    choice,    // condition, then, else
    block,     // statements
    output,    // the expression
    captured,  // a block, as a string
    loop,      // targets, sequence, condition, body, else
    assign,    // target, value
    leave,     // `break` or `continue`
  };

  Kind kind = Kind::literal;
  std::string name;
  std::vector<Node> children;
  Value value;
  int line = 0;
  int height = 0;
};

class Parser {
 public:
  /// `line` follows the reading, for a message.
  static Node parse(std::string_view source, int& line) {
    if (source.size() > 1'000'000) refuse("it has over 1,000,000 bytes");
    if (unicode::valid_length(source) < source.size()) refuse("it is not UTF-8");
    Parser parser(Lexer(source, line).tokens, line);
    Node all = parser.block({});
    if (parser.peek().kind != Token::Kind::end) parser.unexpected();
    return all;
  }

 private:
  using Kind = Node::Kind;
  using Words = std::initializer_list<std::string_view>;

  Parser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  /// Counts a level of recursion.
  class Nested {
   public:
    explicit Nested(int& depth) : depth_(depth) {
      if (++depth_ > max_depth) refuse("it nests too deeply");
    }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --depth_; }

   private:
    int& depth_;
  };

  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() {
    line_ = peek().line;
    return tokens_[std::min(next_++, tokens_.size() - 1)];
  }
  bool sees(Words words, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           std::find(words.begin(), words.end(), token.words) != words.end();
  }
  bool accept(std::string_view words) { return sees({words}) && !take().words.empty(); }
  [[noreturn]] void unexpected() { refuse(in_quotes(take().words), " is out of place, or not supported"); }
  void expect(std::string_view words) {
    if (!accept(words)) unexpected();
  }
  std::string expect(Token::Kind kind) {
    if (peek().kind != kind) unexpected();
    return take().words;
  }

  static void adopt(Node& parent, Node child) {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > 4 * max_depth) refuse("it nests too deeply");
    parent.children.push_back(std::move(child));
  }
  template <class... Children>
  Node node(Kind kind, const std::string& name, Children... children) const {
    Node out{kind, name, {}, {}, line_, 0};
    (adopt(out, std::move(children)), ...);
    return out;
  }
  Node literal(Value value = {}) const { return {Kind::literal, {}, {}, std::move(value), line_, 0}; }

  /// Up to the word of a tag that is one of `ends`.
  Node block(Words ends) {
    const Nested nested(depth_);
    Node out = node(Kind::block, "");
    while (peek().kind != Token::Kind::end) {
      const Token& token = take();
      if (token.kind == Token::Kind::text) {
        adopt(out, node(Kind::output, "", literal(Value(Text(token.words)))));
        continue;
      }
      if (token.kind == Token::Kind::statement && sees(ends)) return out;
      adopt(out, token.kind == Token::Kind::output ? node(Kind::output, "", expression()) : statement());
      expect(Token::Kind::close);
    }
    if (ends.size() > 0) refuse("it ends before ", in_quotes(*ends.begin()));
    return out;
  }

  Node body(Words ends) {
    expect(Token::Kind::close);
    return block(ends);
  }
  Node body_until(std::string_view end) {
    Node out = body({end});
    take();
    return out;
  }
  Node otherwise_until(std::string_view end) {
    return take().words == "else" ? body_until(end) : node(Kind::block, "");
  }

  Node statement() {
    if (accept("if")) return conditional();
    if (accept("for")) return loop();
    if (accept("generation")) return body_until("endgeneration");
    if (loops_ > 0 && sees({"break", "continue"})) return node(Kind::leave, take().words);
    expect("set");
    Node target = targets();
    if (accept(".")) target = node(Kind::item, "", std::move(target), attribute());
    if (accept("=")) return node(Kind::assign, "", std::move(target), expression());
    const int loops = std::exchange(loops_, 0);
    Node captured = node(Kind::captured, "", body_until("endset"));
    loops_ = loops;
    return node(Kind::assign, "", std::move(target), std::move(captured));
  }

  Node conditional() {
    const Nested nested(depth_);
    Node out = node(Kind::choice, "", expression());
    adopt(out, body({"endif", "elif", "else"}));
    adopt(out, accept("elif") ? conditional() : otherwise_until("endif"));
    return out;
  }

  Node targets() {
    Node first = node(Kind::variable, expect(Token::Kind::name));
    if (!sees({","})) return first;
    Node all = node(Kind::list, "", std::move(first));
    while (accept(",")) adopt(all, node(Kind::variable, expect(Token::Kind::name)));
    return all;
  }

  Node loop() {
    Node out = node(Kind::loop, "", targets());
    expect("in");
    adopt(out, binary(0));
    adopt(out, accept("if") ? expression() : literal(Value(true)));
    ++loops_;
    adopt(out, body({"endfor", "else"}));
    --loops_;
    adopt(out, otherwise_until("endfor"));
    return out;
  }

  Node expression() {
    const Nested nested(depth_);
    Node value = binary(0);
    if (!accept("if")) return value;
    Node out = node(Kind::choice, "", binary(0));
    adopt(out, std::move(value));
    adopt(out, accept("else") ? expression() : literal());
    return out;
  }

  /// From `or`, at level 0, to the products.
  Node binary(int level) {
    constexpr int negations = 2;
    constexpr int comparisons = 3;
    if (level == 7) return filtered(signed_value());
    if (level == negations && accept("not")) {
      const Nested nested(depth_);
      return node(Kind::negation, "", binary(level));
    }
    const auto has_operator = [&] {
      if (level < negations) return sees({level == 0 ? "or" : "and"});
      if (level == comparisons) return sees({"==", "!=", "<", "<=", ">", ">=", "in", "not"});
      return (level == 4 && sees({"+", "-"})) || (level == 5 && sees({"~"})) ||
             (level == 6 && sees({"*", "/", "//", "%"}));
    };
    Node left = binary(level + 1);
    while (has_operator()) {
      const bool negated = accept("not");
      if (negated && !sees({"in"})) unexpected();
      const std::string name = take().words;
      left = node(Kind::binary, name, std::move(left), binary(level + 1));
      if (negated) left = node(Kind::negation, "", std::move(left));
      if (level == comparisons && has_operator()) unexpected();  // a chain means more in Python
    }
    return left;
  }

  Node signed_value() {
    if (!sees({"-", "+"})) return postfixed(primary());
    const Nested nested(depth_);
    const std::string sign = take().words;
    return node(Kind::binary, sign, literal(Value(Index{0})), signed_value());
  }

  Node filtered(Node value) {
    while (sees({"|", "is"})) {
      const bool tests = take().words == "is";
      const bool negated = tests && accept("not");
      value = node(tests ? Kind::test : Kind::filter, expect(Token::Kind::name), std::move(value));
      if (accept("(")) {
        add_arguments(value);
      } else if (tests && (peek().kind == Token::Kind::string || peek().kind == Token::Kind::number ||
                           (peek().kind == Token::Kind::name && !sees({"else", "or", "and", "if", "is"})))) {
        adopt(value, postfixed(primary()));
      }
      if (negated) value = node(Kind::negation, "", std::move(value));
    }
    return value;
  }

  void add_arguments(Node& call) {
    for (; !accept(")"); sees({")"}) ? void() : expect(",")) {
      if (peek().kind != Token::Kind::name || !sees({"="}, 1)) {
        adopt(call, expression());
        continue;
      }
      const std::string name = take().words;
      take();
      adopt(call, node(Kind::keyword, name, expression()));
    }
  }

  Node attribute() { return literal(Value(Text(expect(Token::Kind::name)))); }

  Node postfixed(Node value) {
    while (sees({".", "["})) {
      if (take().words == "[") {
        value = subscripted(std::move(value));
      } else if (sees({"("}, 1)) {
        value = node(Kind::method, expect(Token::Kind::name), std::move(value));
        take();
        add_arguments(value);
      } else {
        value = node(Kind::item, "", std::move(value), peek().kind == Token::Kind::number ? primary() : attribute());
      }
    }
    return value;
  }

  Node subscripted(Node value) {
    const auto bound = [&] { return sees({":", "]"}) ? literal(Value(Value::Type::none)) : expression(); };
    Node out = node(Kind::item, "", std::move(value), bound());
    if (accept(":")) {
      out.kind = Kind::slice;
      adopt(out, bound());
      accept(":");
      adopt(out, bound());
    }
    expect("]");
    return out;
  }

  Node collection(Node out, std::string_view close) {
    for (; !accept(close); sees({close}) ? void() : expect(",")) {
      adopt(out, expression());
      if (out.kind != Kind::dict) continue;
      expect(":");
      adopt(out, expression());
    }
    return out;
  }

  Node primary() {
    if (peek().kind == Token::Kind::string) {
      std::string words;
      while (peek().kind == Token::Kind::string) words += take().words;
      return literal(Value(Text(words)));
    }
    if (peek().kind == Token::Kind::number) {
      const OrderedJson number = OrderedJson::parse(peek().words, nullptr, false);
      if (!number.is_number() || peek().words.size() > 18) unexpected();
      take();
      return literal(Value::from_json(number, from_template));
    }
    if (accept("[")) return collection(node(Kind::list, ""), "]");
    if (accept("{")) return collection(node(Kind::dict, ""), "}");
    if (accept("(")) {
      Node inner = expression();
      if (accept(",")) return collection(node(Kind::list, "", std::move(inner)), ")");
      expect(")");
      return inner;
    }
    const std::string name = expect(Token::Kind::name);
    if (name == "true" || name == "True" || name == "false" || name == "False") return literal(Value(name.size() == 4));
    if (name == "none" || name == "None") return literal(Value(Value::Type::none));
    if (!accept("(")) return node(Kind::variable, name);
    Node call = node(Kind::call, name);
    add_arguments(call);
    return call;
  }

  std::vector<Token> tokens_;
  int& line_;
  std::size_t next_ = 0;
  int depth_ = 0;
  int loops_ = 0;
};

}  // namespace samegrad::detail::jinja
