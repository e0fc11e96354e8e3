#include <cstdint>
#include <string>

#include "io/folder.hpp"
#include "samegrad/data.hpp"
#include "support/tensors.hpp"

namespace readers_test {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using test::check_equal;
using test::fixture_file;

std::string bytes_of(const char* name) { return test::read_file(fixture_file(name)); }

sg::Tensor<std::uint8_t> idx_from(const std::string& bytes) {
  return sg::data::load_idx<std::uint8_t>(test::Folder().write("bad.idx", bytes));
}

std::string gzipped(const std::string& bytes) {
  const test::Folder folder;
  gzFile file = gzopen((folder / "gz").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return test::read_file(folder / "gz");
}

TEST_CASE("load_idx reads plain and gzipped files, whatever their names") {
  check_equal(sg::data::load_idx<std::int64_t>(fixture_file("int16.idx")), {-2, 1, 300});
  const test::Array images{{2, 2, 3}, {244, 245, 246, 247, 248, 249, 250, 251, 252, 253, 254, 255}};
  check_equal(idx_from(bytes_of("uint8.idx.gz")), images);
  check_equal(sg::data::load_idx<float>(fixture_file("uint8.idx.gz")), images);
  check_equal(sg::data::load_idx<float>(test::Folder().write("f", "\0\0\x0d\x01\0\0\0\x01\x3f\xc0\0\0"s)), {1.5});
  CHECK(idx_from(gzipped("\0\0\x08\x01\0\0\0\0"s)).shape() == sg::Shape{0});

  const auto long_file = idx_from(gzipped("\0\0\x08\x01\0\x10\0\x01"s + std::string(1 << 20, '\1') + '\2'));
  check_equal(long_file.slice(0, (1 << 20) - 1), {1, 2});
}

TEST_CASE("load_idx names a damaged, absurd or foreign file") {
  const std::string plain = "\0\0\x08\x01\0\0\0\x02\x05\x06"s;
  for (const std::string& good : {plain, gzipped(plain)}) {
    for (std::size_t length = 0; length < good.size(); ++length) {
      INFO(length);
      CHECK_ERROR(idx_from(good.substr(0, length)), "data::load_idx", "bad.idx");
    }
  }
  CHECK_ERROR(idx_from(plain + "x"), "more than the 2 bytes");
  CHECK_ERROR(idx_from(gzipped(plain + "x")), "more than the 2 bytes");
  CHECK_ERROR(idx_from(gzipped(plain.substr(0, 9))), "truncated", "only 1");
  std::string wrong_checksum = gzipped(plain);
  wrong_checksum[wrong_checksum.size() - 8] ^= 1;
  CHECK_ERROR(idx_from(wrong_checksum), "cannot decompress it: incorrect data check");

  const std::string absurd = "\0\0\x08\x02\x01\0\0\0\x01\0\0\0"s;
  CHECK_ERROR(idx_from(absurd), "truncated", "[16777216, 16777216]");
  CHECK_ERROR(idx_from(gzipped(absurd)), "cannot hold");
  CHECK_ERROR(idx_from("\0\0\x08\x02"s + std::string(8, '\xff')), "too many elements");
  CHECK_ERROR(idx_from("\0\0\x0a\0\0"s), "not an IDX file");
  CHECK_ERROR(idx_from(gzipped("hello")), "not an IDX file");
  CHECK_ERROR(idx_from("<html>"), "web page");
  CHECK_ERROR(idx_from(bytes_of("int16.idx")), "-2", "uint8");
}

TEST_CASE("load_cifar10 joins the batches, and names a bad one") {
  const auto record = [](char label) {
    std::string bytes = label + std::string(1024, 'r') + std::string(1024, 'g') + std::string(1024, 'b');
    bytes[1 + 1024 + 2 * 32 + 5] = label;
    return bytes;
  };
  const test::Folder folder;
  const std::string inner = "cifar-10-batches-bin/";
  for (char i = 1; i <= 5; ++i) folder.write(inner + "data_batch_" + std::to_string(i) + ".bin", record(i) + record(9));
  folder.write(inner + "test_batch.bin", record(0));

  const auto [images, labels] = sg::data::load_cifar10(folder.path()).tensors();
  CHECK(images.shape() == sg::Shape{10, 3, 32, 32});
  check_equal(labels, {1, 9, 2, 9, 3, 9, 4, 9, 5, 9});
  check_equal(images[8].select(1, 2).select(1, 5), {'r', 5, 'b'});
  const auto load_test = [&] { return sg::data::load_cifar10(folder / inner, {.train = false}); };
  CHECK(load_test().size() == 1);

  folder.write(inner + "test_batch.bin", record(0) + record(10));
  CHECK_ERROR(load_test(), "test_batch.bin", "record 1", "label 10");
  folder.write(inner + "test_batch.bin", record(0) + "x");
  CHECK_ERROR(load_test(), "test_batch.bin", "3074 bytes");
  remove(folder / (inner + "data_batch_3.bin"));
  CHECK_ERROR(sg::data::load_cifar10(folder.path()), "data_batch_3.bin", "No such file");
  CHECK_ERROR(sg::data::load_cifar10(folder.write("py/test_batch", "").parent_path()), "Python version");
  CHECK_ERROR(sg::data::load_cifar10(folder.write("cifar.tar.gz", "")), "unpacked folder");
}

}  // namespace readers_test
