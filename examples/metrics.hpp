// Rows of named numbers, printed and kept as CSV.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace example {

class Metrics {
 public:
  /// A resumed run should `append`. Across processes, let one be `visible`.
  explicit Metrics(const std::filesystem::path& path, bool append = false, bool visible = true)
      : path_(path), visible_(visible) {
    if (!visible) return;
    file_.open(path, append ? std::ios::app | std::ios::ate : std::ios::trunc);
    check();
    needs_header_ = file_.tellp() <= 0;
  }

  /// Every row has the same names.
  void write(const std::vector<std::pair<std::string, double>>& row) {
    if (!visible_) return;
    if (std::exchange(needs_header_, false)) {
      for (const auto& cell : row) file_ << cell.first << (&cell == &row.back() ? '\n' : ',');
    }
    for (const auto& cell : row) {
      file_ << cell.second << (&cell == &row.back() ? '\n' : ',');
      std::cout << cell.first << ' ' << cell.second << (&cell == &row.back() ? "\n" : "  ") << std::flush;
    }
    file_.flush();
    check();
  }

 private:
  void check() const {
    if (!file_) throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  }

  std::filesystem::path path_;
  bool visible_;
  bool needs_header_ = false;
  std::ofstream file_;
};

}  // namespace example
