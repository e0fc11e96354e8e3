// Reads the expected values in tests/fixtures, which the PyTorch scripts in tools/fixtures write.
#pragma once

#include <map>
#include <string>

#include "support/test.hpp"

namespace test {

/// The named arrays of tests/fixtures/AREA.txt. Each line holds a name, a rank, the extents and the values.
class Fixture {
 public:
  explicit Fixture(const std::string& area);

  bool contains(const std::string& name) const { return arrays_.contains(name); }
  /// Throws if there is no such array.
  const Array& operator[](const std::string& name) const;

 private:
  std::string path_;
  std::map<std::string, Array> arrays_;
};

}  // namespace test
