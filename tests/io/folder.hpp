// Temporary files, for the tests and fuzzers of the readers and writers.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>

namespace test {

/// One of the files that tools/fixtures/files.py writes.
inline std::filesystem::path fixture_file(const std::string& name) {
  return std::filesystem::path(SG_TEST_FIXTURES) / "files" / name;
}

inline std::string read_file(const std::filesystem::path& path) {
  std::string bytes(file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  return bytes;
}

/// A new, empty folder, removed with its contents at the end of the scope.
class Folder {
 public:
  Folder() {
    std::string pattern = std::filesystem::temp_directory_path() / "samegrad-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make the folder " + pattern);
    path_ = pattern;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  long count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

  /// Also makes the folders that `name` mentions.
  std::filesystem::path write(const std::string& name, std::string_view bytes) const {
    create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace test
