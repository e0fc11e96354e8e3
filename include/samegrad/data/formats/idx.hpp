// The IDX format of MNIST and its kin, plain or gzipped: two zero bytes, a type, a rank, then extents and elements, all
// big-endian.
#pragma once

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/io/decoder.hpp"

namespace samegrad::detail {

/// Reads a file from its start, and decompresses it if it is gzipped.
class GzipReader {
 public:
  explicit GzipReader(const InputFile& file) : file_(file) {
    Descriptor copy(::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0));
    stream_.reset(gzdopen(copy.get(), "rb"));
    if (!stream_) file.fail("cannot open it: ", last_system_error());
    copy.release();
    gzbuffer(stream_.get(), 1U << 17);
  }

  bool compressed() const { return gzdirect(stream_.get()) == 0; }

  /// Gives fewer bytes at the end, which is also where the checksum is tested.
  Index read(void* to, Index bytes) {
    const Index got = gzread(stream_.get(), to, static_cast<unsigned>(bytes));
    int code = Z_OK;
    const std::string_view message = gzerror(stream_.get(), &code);
    if (code == Z_BUF_ERROR) file_.fail("it is truncated: its gzip stream ends early");
    if (code != Z_OK) file_.fail("cannot decompress it", message.substr(std::min(message.rfind(": "), message.size())));
    return got;
  }

 private:
  const InputFile& file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> stream_{nullptr, gzclose};
};

inline const Encoding* idx_encoding(std::uint8_t type) {
  constexpr std::array<std::string_view, 7> names{"U8", "I8", "", "I16", "I32", "F32", "F64"};
  return type >= 0x08 && type <= 0x0E ? find_encoding(&Encoding::name, names.at(type - 0x08U)) : nullptr;
}

inline StoredArray read_idx_header(const InputFile& file, GzipReader& reader) {
  StoredArray array;
  array.label = "the array";
  array.big_endian = true;
  std::array<std::uint8_t, 4> word{};
  if (reader.read(word.data(), 4) == 4 && word[0] == 0 && word[1] == 0) array.encoding = idx_encoding(word[2]);
  if (array.encoding == nullptr) {
    if (reader.compressed()) file.fail("it is gzipped, but what it holds is not an IDX file");
    file.refuse("an IDX file", "it does not start with two zero bytes and a type");
  }
  const int rank = word[3];
  for (int d = 0; d < rank; ++d) {
    if (reader.read(word.data(), 4) != 4) file.fail("it is truncated: it ends inside its header");
    std::reverse(word.begin(), word.end());
    array.add_extent(file, little_endian(word.data(), 4));
  }
  array.offset = 4 + 4 * rank;
  return array;
}

inline HostArray read_idx(const std::filesystem::path& path, Dtype dtype) {
  const InputFile file("data::load_idx", path);
  GzipReader reader(file);
  const StoredArray array = read_idx_header(file, reader);
  const auto check_length = [&](Index length) {
    if (length > array.bytes()) file.fail("it has more than the ", array.bytes(), " bytes of its shape ", array.shape);
    if (length < array.bytes()) {
      file.fail("it is truncated: the shape ", array.shape, " takes ", array.bytes(), " bytes, and there are only ",
                length);
    }
  };
  if (!reader.compressed()) {
    check_length(file.size() - array.offset);
    return read_array(file, array, dtype);
  }

  constexpr Index best_compression = 1032;  // the most that DEFLATE can achieve
  if (array.bytes() / best_compression > file.size()) {
    file.fail("the shape ", array.shape, " takes ", array.bytes(), " bytes, which ", file.size(),
              " bytes of gzip cannot hold");
  }
  // Memory grows with the bytes that are really there, not with what the header claims.
  std::vector<std::vector<std::byte>> chunks;
  Index length = 0;
  for (bool more = true; more && length <= array.bytes();) {
    const Index wanted = std::min(array.bytes() + 1 - length, file_chunk);
    std::vector<std::byte>& chunk = chunks.emplace_back(wanted);
    const Index got = reader.read(chunk.data(), wanted);
    chunk.resize(static_cast<std::size_t>(got));
    length += got;
    more = got == wanted;
  }
  check_length(length);
  Decoder decoder(file, array, dtype);
  for (std::vector<std::byte>& chunk : chunks) {
    decoder.add(chunk.data(), static_cast<Index>(chunk.size()));
    chunk = std::vector<std::byte>();
  }
  return decoder.result();
}

}  // namespace samegrad::detail
