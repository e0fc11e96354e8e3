// Reads a text file as editors save it, and numbers its characters.
#pragma once

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <vector>

namespace example {

/// The contents with LF for each line end, be it LF, CR LF or CR. Byte order marks are dropped, also those that
/// `cat *.txt` leaves in the middle.
inline std::string read_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  const std::string saved(std::istreambuf_iterator<char>(file), {});
  std::string text;
  for (std::string_view rest = saved; !rest.empty();) {
    if (rest.starts_with("\xEF\xBB\xBF")) {
      rest.remove_prefix(3);
    } else {
      text += rest[0] == '\r' ? '\n' : rest[0];
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
    }
  }
  return text;
}

/// Numbers Unicode characters in the order in which it first meets them.
class Alphabet {
 public:
  /// Throws unless `text`, which messages call `name`, is UTF-8.
  std::vector<std::int64_t> encode(std::string_view text, const std::string& name) {
    std::vector<std::int64_t> tokens;
    for (std::size_t at = 0; at < text.size(); at += decode(tokens.back()).size()) {
      const auto leading_ones = [&](std::size_t i) { return std::countl_one(static_cast<unsigned char>(text[i])); };
      std::size_t length = 1;
      while (at + length < text.size() && leading_ones(at + length) == 1) ++length;
      if (text[at] == '\0' || static_cast<std::size_t>(leading_ones(at)) != (length == 1 ? 0 : length)) {
        const auto line = 1 + std::count(text.begin(), text.begin() + at, '\n');
        throw std::runtime_error(name + " is not UTF-8 text, at line " + std::to_string(line) + "; save it as UTF-8");
      }
      const auto [entry, is_new] = numbers_.try_emplace(std::string(text.substr(at, length)), size());
      if (is_new) characters_.push_back(entry->first);
      tokens.push_back(entry->second);
    }
    return tokens;
  }

  const std::string& decode(std::int64_t token) const { return characters_.at(static_cast<std::size_t>(token)); }
  std::int64_t size() const { return std::ssize(characters_); }

 private:
  std::unordered_map<std::string, std::int64_t> numbers_;
  std::vector<std::string> characters_;
};

}  // namespace example
