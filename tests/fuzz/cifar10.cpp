// A mutation rarely lands on a whole number of records, so each input is tried both padded to one and as it is.
#include "samegrad/data/formats/cifar10.hpp"

#include "fuzz/fuzz.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  constexpr std::size_t record = 3073;
  for (const std::size_t size : {(bytes.size() + record - 1) / record * record, bytes.size()}) {
    std::string padded(bytes);
    padded.resize(size);
    folder.write("test_batch.bin", padded);
    const auto [images, labels] = samegrad::detail::read_cifar10(folder.path(), false);
    require(images.bytes() + labels.shape.numel() == std::ssize(padded));
  }
}
