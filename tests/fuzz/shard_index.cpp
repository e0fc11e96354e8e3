// The index is the input, and two good shards lie beside it.
#include "samegrad/io/formats/shard_index.hpp"

#include "fuzz/fuzz.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  namespace sg = samegrad::detail;
  for (const char* shard : {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"}) {
    if (!exists(folder / shard)) copy_file(test::fixture_file(shard), folder / shard);
  }
  sg::ShardIndex("fuzz", folder.write("input.json", bytes)).for_each_shard([&](const sg::SafetensorsFile& shard) {
    require(equivalent(shard.file().path().parent_path(), folder.path()));
    for (const auto& entry : shard.entries()) shard.read(entry);
  });
}
