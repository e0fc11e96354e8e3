// Parses JSON from a file that may be damaged or hostile.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

using Json = nlohmann::json;

inline constexpr Index max_json_bytes = 100'000'000;  // as in the safetensors format
inline constexpr Index max_json_values = 2'000'000;
inline constexpr std::size_t max_json_depth = 32;

/// What is wrong with `source`, or "". A tree takes many times the memory of its text, so this reads through it and
/// keeps no value. It also catches what the parser would let pass: a repeated key, and anything after a NUL.
SG_DETAIL_OUTLINE inline std::string json_problem(const std::string& source) {
  if (std::ssize(source) > max_json_bytes) return text("it has over ", max_json_bytes, " bytes");
  if (source.find('\0') != std::string::npos) return "it holds a NUL byte";
  std::vector<std::set<std::string>> keys;  // of each open object or array
  Index values = 0;
  const auto check = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (event == Event::key) {
      const auto& name = parsed.get_ref<const std::string&>();
      if (!keys.back().insert(name).second) throw std::domain_error("it has the key " + in_quotes(name) + " twice");
      return true;
    }
    if (event == Event::object_end || event == Event::array_end) {
      keys.pop_back();
      return false;
    }
    if (++values > max_json_values) throw std::domain_error(text("it has over ", max_json_values, " values"));
    if (event == Event::value) return false;
    if (keys.size() == max_json_depth) throw std::domain_error(text("it nests over ", max_json_depth, " levels deep"));
    keys.emplace_back();
    return true;
  };
  try {
    std::ignore = Json::parse(source, check);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    return excerpt(message.substr(message.find(' ') + 1));  // after the library's own error code
  } catch (const std::domain_error& error) {
    return error.what();
  }
  return "";
}

/// The member of that name, or null if `object` has none or is no object.
inline const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

}  // namespace samegrad::detail
