// Whatever the safetensors reader accepts must also survive being written and read again.
#include "samegrad/io/formats/safetensors.hpp"

#include <cstring>
#include <map>

#include "fuzz/fuzz.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  namespace sg = samegrad::detail;
  const sg::SafetensorsFile file("fuzz", folder.write("input", bytes));
  std::vector<sg::NamedHostArray> tensors;
  std::map<std::string, sg::HostArray> arrays;
  for (const auto& entry : file.entries()) {
    arrays[entry.name] = file.read(entry);
    tensors.push_back({entry.name, arrays[entry.name]});
  }
  sg::write_safetensors("fuzz", folder / "copy", tensors, file.metadata());
  const sg::SafetensorsFile copy("fuzz", folder / "copy");
  require(copy.metadata() == file.metadata() && copy.entries().size() == arrays.size());
  for (const auto& entry : copy.entries()) {
    const sg::HostArray& before = arrays.at(entry.name);
    const sg::HostArray after = copy.read(entry);
    require(after.dtype == before.dtype && after.shape == before.shape);
    require(std::memcmp(after.data, before.data, static_cast<std::size_t>(after.bytes())) == 0);
  }
}
