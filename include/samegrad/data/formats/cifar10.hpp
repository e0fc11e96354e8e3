// The binary version of CIFAR-10: files with no header, whose records are a label and a 3 x 32 x 32 image.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "samegrad/io/host_array.hpp"
#include "samegrad/io/input_file.hpp"

namespace samegrad::detail {

SG_DETAIL_OUTLINE inline std::vector<InputFile> open_cifar10(std::filesystem::path folder, bool train) {
  constexpr const char* op = "data::load_cifar10";
  std::error_code ignored;  // whatever is wrong with the folder shows when a file is opened
  if (is_regular_file(folder, ignored)) fail(op, folder.string(), ": it is a file; give the unpacked folder");
  if (is_directory(folder / "cifar-10-batches-bin", ignored)) {
    folder /= "cifar-10-batches-bin";
  } else if (!exists(folder / "test_batch.bin", ignored) &&
             (exists(folder / "test_batch", ignored) || exists(folder / "cifar-10-batches-py", ignored))) {
    fail(op, folder.string(), ": it holds the Python version, which is pickled; unpack cifar-10-binary.tar.gz instead");
  }
  std::vector<InputFile> files;
  for (int i = 1; train && i <= 5; ++i) files.emplace_back(op, folder / text("data_batch_", i, ".bin"));
  if (!train) files.emplace_back(op, folder / "test_batch.bin");
  return files;
}

/// The images as uint8, and the labels as int64.
inline std::pair<HostArray, HostArray> read_cifar10(const std::filesystem::path& folder, bool train) {
  constexpr Index pixels = 3 * 32 * 32;
  constexpr Index record = 1 + pixels;
  const std::vector<InputFile> files = open_cifar10(folder, train);
  Index count = 0;
  for (const InputFile& file : files) {
    if (file.size() == 0 || file.size() % record != 0) {
      file.refuse("a CIFAR-10 batch",
                  text("its ", file.size(), " bytes are not a whole number of ", record, "-byte records"));
    }
    count += file.size() / record;
  }
  const HostArray images = HostArray::allocate(Dtype::uint8, {count, 3, 32, 32});
  const HostArray labels = HostArray::allocate(Dtype::int64, {count});
  Index row = 0;
  std::array<std::uint8_t, record> bytes{};
  for (const InputFile& file : files) {
    for (Index i = 0; i < file.size() / record; ++i, ++row) {
      file.read(i * record, record, bytes.data());
      if (bytes[0] > 9) file.fail("record ", i, " has the label ", bytes[0], ", and labels are from 0 to 9");
      reinterpret_cast<std::int64_t*>(labels.data)[row] = bytes[0];
      std::memcpy(images.data + row * pixels, bytes.data() + 1, pixels);
    }
  }
  return {images, labels};
}

}  // namespace samegrad::detail
