// Typed reading of a JSON file's fields, with errors that name the file and the field.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/io/formats/json.hpp"
#include "samegrad/io/output_file.hpp"

namespace samegrad::detail {

SG_DETAIL_OUTLINE inline std::string read_text_file(const char* op, const std::filesystem::path& path) {
  const InputFile file(op, path);
  if (file.size() > max_json_bytes) file.fail("it has ", file.size(), " bytes, and the limit is ", max_json_bytes);
  return file.read_up_to(0, file.size());
}

SG_DETAIL_OUTLINE inline void write_text_file(const char* op, const std::filesystem::path& path,
                                              std::string_view words) {
  OutputFile file(op, path);
  file.write(words);
  file.commit();
}

/// The file's one object.
SG_DETAIL_OUTLINE inline Json read_json_file(const char* op, const std::filesystem::path& path) {
  const std::string source = read_text_file(op, path);
  if (const std::string problem = json_problem(source); !problem.empty()) InputFile(op, path).refuse("JSON", problem);
  Json tree = Json::parse(source);
  if (!tree.is_object()) fail(op, path.string(), ": it must hold a JSON object");
  return tree;
}

/// The same, or an empty object if there is no such file.
inline Json read_json_if_present(const char* op, const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error)) ? read_json_file(op, path)
                                                                               : Json::object();
}

/// A place in a tree, which must outlive it. A field that is null counts as absent.
class Settings {
 public:
  Settings(const char* op, const std::filesystem::path& file, const Json& tree)
      : op_(op), place_(file.string() + ": "), root_(place_.size()), value_(&tree) {}
  Settings(const char* op, const std::filesystem::path& file, Json&& tree) = delete;

  const Json& json() const { return *value_; }
  bool present() const { return !value_->is_null(); }

  SG_DETAIL_OUTLINE Settings operator[](const char* key) const {
    return child(member(*value_, key), text(place_.size() > root_ ? "." : "", excerpt(key)));
  }

  /// Of a list. An absent one is empty.
  SG_DETAIL_OUTLINE std::vector<Settings> items() const {
    if (present() && !value_->is_array()) wrong("a list");
    std::vector<Settings> out;
    for (const Json& item : *value_) out.push_back(child(item, text("[", out.size(), "]")));
    return out;
  }

  template <class T>
  SG_DETAIL_OUTLINE T as() const {
    if constexpr (std::same_as<T, bool>) {
      if (!value_->is_boolean()) wrong("true or false");
    } else if constexpr (std::same_as<T, std::string>) {
      if (!value_->is_string()) wrong("a string");
    } else if constexpr (std::same_as<T, double>) {
      if (!value_->is_number()) wrong("a number");
    } else {
      if (!value_->is_number_integer() || *value_ > INT32_MAX || *value_ < INT32_MIN) wrong("an integer of 32 bits");
    }
    return value_->get<T>();
  }

  bool flag(bool usual) const { return present() ? as<bool>() : usual; }
  double number(double usual) const { return present() ? as<double>() : usual; }
  Index integer(Index usual) const { return present() ? as<Index>() : usual; }
  std::string string(const std::string& usual) const { return present() ? as<std::string>() : usual; }

  /// An integer above 0.
  Index size() const {
    if (as<Index>() < 1) wrong("positive");
    return as<Index>();
  }
  Index size(Index usual) const { return present() ? size() : usual; }

  double probability(double usual) const {
    if (number(usual) < 0 || number(usual) > 1) wrong("from 0 to 1");
    return number(usual);
  }

  /// Throws unless the field is absent or has the one value that is supported.
  void require(const Json& supported) const {
    if (present() && *value_ != supported) unsupported();
  }
  /// Throws unless the field is absent, false or empty.
  void require_unset() const {
    if (*value_ != false && !value_->empty()) unsupported();
  }

  [[noreturn]] SG_DETAIL_COLD void unsupported() const { fail("is ", shown(), ", which is not supported"); }
  [[noreturn]] SG_DETAIL_COLD void wrong(const char* wanted) const {
    fail("must be ", wanted, present() ? ", got " + shown() : ", and is missing");
  }
  template <class... Parts>
  [[noreturn]] SG_DETAIL_COLD void fail(Parts... parts) const {
    detail::fail(op_, place_, place_.size() > root_ ? " " : "it ", parts...);
  }

 private:
  Settings child(const Json& value, const std::string& step) const {
    Settings out = *this;
    out.value_ = &value;
    out.place_ += step;
    return out;
  }
  std::string shown() const { return excerpt(value_->dump(-1, ' ', false, Json::error_handler_t::replace)); }

  const char* op_;
  std::string place_;
  std::size_t root_;
  const Json* value_;
};

}  // namespace samegrad::detail
