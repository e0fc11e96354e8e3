// A mutation rarely keeps a gzip stream whole, so each input is tried both gzipped and as it is.
#include "samegrad/data/formats/idx.hpp"

#include "fuzz/fuzz.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  gzFile packed = gzopen((folder / "input.gz").c_str(), "wb1");
  gzwrite(packed, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(packed);
  samegrad::Shape shape;
  try {
    shape = samegrad::detail::read_idx(folder / "input.gz", any_dtype(bytes)).shape;
  } catch (const samegrad::Error&) {
    samegrad::detail::read_idx(folder.write("input", bytes), any_dtype(bytes));
    require(bytes.starts_with("\x1f\x8b"));  // otherwise the plain file is as bad as the gzipped one
    return;
  }
  require(samegrad::detail::read_idx(folder.write("input", bytes), any_dtype(bytes)).shape == shape);
}
