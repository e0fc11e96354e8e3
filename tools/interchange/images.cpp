// What images.py runs. It loads each image in both modes, and writes beside it the result as .npy, or the error.
#include <cstdint>
#include <fstream>
#include <string>

#include "samegrad/images.hpp"
#include "samegrad/io.hpp"

namespace {

namespace sg = samegrad;

template <class T>
void load(const std::string& path, sg::data::ImageReadMode mode, const std::string& result) {
  try {
    sg::io::save_npy(result + ".npy", sg::data::load_image<T>(path, {.mode = mode}));
  } catch (const sg::Error& error) {
    std::ofstream(result + ".error") << error.what();
  }
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    const std::string path = argv[i];
    load<std::uint8_t>(path, sg::data::ImageReadMode::rgb, path + ".rgb");
    load<double>(path, sg::data::ImageReadMode::unchanged, path + ".stored");
  }
}
