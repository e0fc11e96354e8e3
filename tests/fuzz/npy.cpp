#include "samegrad/io/formats/npy.hpp"

#include "fuzz/fuzz.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  const auto array = samegrad::detail::read_npy(folder.write("input", bytes), any_dtype(bytes));
  require(array.stored.shape.numel() < std::ssize(bytes));
}
