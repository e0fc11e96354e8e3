// The one image format whose decoder is our own.
#include "fuzz/image.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  if (bytes.starts_with("BM")) read_image(folder.write("input", bytes));
}
