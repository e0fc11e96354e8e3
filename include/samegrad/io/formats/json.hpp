// Parses JSON from a file that may be damaged or hostile.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

using Json = nlohmann::json;

inline constexpr Index max_json_bytes = 100'000'000;  // as in the safetensors format
inline constexpr Index max_json_values = 2'000'000;
inline constexpr std::size_t max_json_depth = 32;

/// Reads through JSON without building it. A tree takes many times the memory of its text, so the limits come first.
/// It also catches what the parser would let pass: a repeated key, and anything after a NUL.
class JsonCheck final : public nlohmann::json_sax<Json> {
 public:
  /// What is wrong with `source`, or "".
  static std::string problem_in(const std::string& source) {
    if (static_cast<Index>(source.size()) > max_json_bytes) return text("it has over ", max_json_bytes, " bytes");
    if (source.find('\0') != std::string::npos) return "it holds a NUL byte";
    JsonCheck check;
    Json::sax_parse(source, &check);
    return check.problem_;
  }

  bool null() override { return count(); }
  bool boolean(bool) override { return count(); }
  bool number_integer(number_integer_t) override { return count(); }
  bool number_unsigned(number_unsigned_t) override { return count(); }
  bool number_float(number_float_t, const string_t&) override { return count(); }
  bool string(string_t&) override { return count(); }
  bool binary(binary_t&) override { return count(); }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(string_t& name) override {
    return keys_.back().insert(name).second || stop("it has the key " + in_quotes(name) + " twice");
  }
  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    return stop(excerpt(message.substr(message.find(' ') + 1)));  // after the library's own error code
  }

 private:
  bool count() { return ++values_ <= max_json_values || stop(text("it has over ", max_json_values, " values")); }
  bool open() {
    keys_.emplace_back();
    return keys_.size() <= max_json_depth ? count() : stop(text("it nests over ", max_json_depth, " levels deep"));
  }
  bool close() {
    keys_.pop_back();
    return true;
  }
  bool stop(const std::string& problem) {
    problem_ = problem;
    return false;
  }

  std::string problem_;
  std::vector<std::set<std::string>> keys_;  // of each open object
  Index values_ = 0;
};

/// The member of that name, or null if `object` has none or is no object.
inline const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

}  // namespace samegrad::detail
