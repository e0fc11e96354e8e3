#include "support/fixture.hpp"

#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace test {

Fixture::Fixture(const std::string& area) : path_(SG_TEST_FIXTURES "/" + area + ".txt") {
  std::ifstream file(path_);
  if (!file) throw std::runtime_error("cannot open " + path_);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    std::istringstream words(line);
    std::string name;
    std::size_t rank = 0;
    words >> name >> rank;
    Array& array = arrays_[name];
    array.shape.resize(rank);
    for (std::int64_t& extent : array.shape) words >> extent;
    // Streams read neither "nan" nor "inf".
    for (std::string word; words >> word;) array.values.push_back(std::strtod(word.c_str(), nullptr));
  }
}

const Array& Fixture::operator[](const std::string& name) const {
  if (!contains(name)) throw std::runtime_error(path_ + " has no array named " + name);
  return arrays_.at(name);
}

}  // namespace test
