#include "samegrad/images.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "data/image_files.hpp"
#include "support/tensors.hpp"

namespace images_test {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using sg::data::load_image;
using test::check_equal;
using test::image_bytes;
using test::image_fixture;

constexpr sg::data::LoadImageOptions unchanged{.mode = sg::data::ImageReadMode::unchanged};

std::vector<std::string> fixture_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(image_fixture(""))) {
    names.push_back(entry.path().filename());
  }
  REQUIRE(names.size() > 100);
  return names;
}

/// The shape and the checksum, as tools/fixtures/images.py writes them.
template <class T>
std::vector<double> summary(const sg::Tensor<T>& image) {
  const auto [shape, values] = test::to_array(image);
  std::vector<double> out(shape.begin(), shape.end());
  out.push_back(static_cast<double>(crc32_z(0, reinterpret_cast<const Bytef*>(values.data()), 8 * values.size())));
  return out;
}

template <class T = std::uint8_t>
sg::Tensor<T> load(const std::string& bytes, sg::data::LoadImageOptions options = {}) {
  return load_image<T>(test::Folder().write("some.jpg", bytes), options);
}

std::string patched(std::string bytes, std::size_t at, const std::string& patch) {
  return bytes.replace(at, patch.size(), patch);
}

/// A little-endian TIFF with one of its 16-bit tags changed.
std::string with_tag(const std::string& bytes, std::size_t tag, std::size_t value) {
  const auto little = [](std::size_t number) { return std::string{char(number), char(number >> 8)}; };
  const std::size_t at = bytes.find(little(tag) + "\3\0\1\0\0\0"s);
  REQUIRE(at != std::string::npos);
  return patched(bytes, at + 8, little(value));
}

/// Calls `function` with a path that holds ever shorter starts of the bytes, each followed by `ending`. Gives the
/// lengths at which it did not throw an error that names the file.
template <class Function>
std::vector<std::size_t> lengths_accepted(const std::string& bytes, std::size_t shortest, const std::string& ending,
                                          const Function& function) {
  const test::Folder folder;
  const std::filesystem::path path = folder.write("cut", bytes);
  const sg::detail::Descriptor file(open(path.c_str(), O_WRONLY));
  std::vector<std::size_t> accepted;
  for (std::size_t length = bytes.size(); length-- > shortest;) {
    resize_file(path, length + ending.size());
    if (pwrite(file.get(), ending.data(), ending.size(), static_cast<off_t>(length)) < 0) FAIL("cannot write");
    try {
      function(path);
    } catch (const sg::Error& error) {
      if (std::string(error.what()).starts_with("data::load_image: " + path.string())) continue;
    }
    accepted.push_back(length);
  }
  return accepted;
}

TEST_CASE("load_image gives Pillow's pixels, and the stored values, for every kind of file") {
  const test::Fixture expected("images");
  for (const std::string& name : fixture_names()) {
    INFO(name);
    CHECK(summary(load_image<double>(image_fixture(name), unchanged)) == expected[name + ":unchanged"].values);
    if (expected.contains(name + ":rgb")) {
      CHECK(summary(load(image_bytes(name))) == expected[name + ":rgb"].values);  // under the name of a JPEG
    } else {
      CHECK_ERROR(load_image(image_fixture(name)), name, "ImageReadMode::unchanged");
    }
  }
}

TEST_CASE("a depth map keeps its values, or is refused") {
  const std::string depth = test::depth_png({0, 100, 255, 4000});
  check_equal(load<std::int32_t>(depth, unchanged), test::Array{{1, 1, 4}, {0, 100, 255, 4000}});
  check_equal(load<sg::f16>(depth, unchanged), {0, 100, 255, 4000});
  CHECK_ERROR(load(depth), "some.jpg", "4000", "ImageReadMode::unchanged");
  CHECK_ERROR(load<float>(depth), "4000", "ImageReadMode::unchanged");
  CHECK_ERROR(load(depth, unchanged), "some.jpg", "4000", "uint8");
  CHECK_ERROR(load<sg::f16>(test::depth_png({4001}), unchanged), "4001", "f16");
  CHECK_ERROR(load<bool>(test::depth_png({0, 1, 2}), unchanged), "value 2", "bool");
  check_equal(load<bool>(test::depth_png({0, 1}), unchanged), {0, 1});
  check_equal(load<float>(test::depth_png({7, 255})), {7, 255, 7, 255, 7, 255});
  CHECK_ERROR(load_image<std::int32_t>(image_fixture("uint32.tif"), unchanged), "int32 cannot hold", "as int64");
  CHECK_ERROR(load_image<std::int64_t>(image_fixture("float32.tif"), unchanged), "int64 cannot hold", "as float");
  CHECK_ERROR(load_image(image_fixture("int8.tif"), unchanged), "value -", "uint8");
}

TEST_CASE("a palette mask gives its indices, or its colours") {
  const std::string mask = test::png_of(
      3, 8, 3, test::png_chunk("PLTE", "abcdefghi") + test::png_chunk("IDAT", test::png_row({2, 0, 255}, 8)));
  check_equal(load<std::int64_t>(mask, unchanged), test::Array{{1, 1, 3}, {2, 0, 255}});
  check_equal(load(mask), {'g', 'a', 0, 'h', 'b', 0, 'i', 'c', 0});
}

TEST_CASE("an image that is cut anywhere is an error, unless it lost nothing of its pixels") {
  for (const std::string& name : fixture_names()) {
    INFO(name);
    const auto whole = summary(load_image<double>(image_fixture(name), unchanged));
    const auto accepted = lengths_accepted(image_bytes(name), 0, "", [&](const std::filesystem::path& path) {
      const auto cut = summary(load_image<double>(path, unchanged));
      CHECK(cut == whole);
    });
    // These end in bytes that no decoder needs.
    if (!name.starts_with("trailer") && !name.ends_with(".bmp") && !name.ends_with(".tif")) CHECK(accepted.empty());
  }
}

TEST_CASE("a JPEG that was cut and then given an end marker is an error, also after a harmless warning") {
  for (const char* name : {"420.jpg", "411.jpg", "progressive.jpg", "restarts.jpg", "jfif-3.jpg", "junk-in-header.jpg",
                           "junk-between-scans.jpg", "junk-before-restarts.jpg", "zero-scan-parameters.jpg"}) {
    INFO(name);
    std::string bytes = image_bytes(name);
    bytes.resize(bytes.size() - 2);
    const auto read = [](const std::filesystem::path& path) { load_image(path); };
    CHECK(lengths_accepted(bytes, bytes.find("\xff\xda"), "\xff\xd9", read) == std::vector<std::size_t>{});
  }
}

TEST_CASE("load_image names damage") {
  const std::string jpeg = image_bytes("junk-before-restarts.jpg");
  CHECK_ERROR(load(patched(jpeg, jpeg.find("\xff\xd1"), "\xff\xd3")), "stops after 2 of 5 parts");
  CHECK_ERROR(load(std::string(jpeg).erase(jpeg.find("\xff\xd0") + 10, 60)), "data ends before its pixels do");
  CHECK_ERROR(load(jpeg.substr(0, 800) + std::string(jpeg.size() - 800, '\0')), "truncated", "no end marker");
  CHECK_ERROR(load("\xff\xd8\xff\xd9"), "no frame header");

  const std::string png = image_bytes("rgb-8.png");
  for (std::size_t at = 8; at < png.size(); ++at) {
    INFO(at);
    CHECK_ERROR(load(patched(png, at, {static_cast<char>(png[at] ^ 4)})), "some.jpg");
  }
  const std::string row = test::png_row({1, 2}, 8);
  const std::string wrong_sum =
      test::png_chunk("IDAT", row.substr(0, row.size() - 4)) + test::png_chunk("IDAT", "sum?");
  CHECK_ERROR(load(test::png_of(2, 8, 0, wrong_sum)), "damaged");
  CHECK_ERROR(load(test::png_of(3, 8, 0, test::png_chunk("IDAT", row))), "Not enough image data");

  for (const char* name : {"rgb-lossy.webp", "rgb-lossless.webp"}) {
    const std::string webp = image_bytes(name).substr(0, 60);
    CHECK_ERROR(load(patched(patched(webp, 4, "\x34\0"s), 16, "\x28\0"s)), "libwebp cannot");  // with lengths to match
  }
  const std::string animation = image_bytes("rgb-lossy-animated.webp");
  CHECK_ERROR(load(patched(animation, animation.find("ANMF") + 8, "\1")), "outside the image");

  const std::string runs = image_bytes("runs-8.bmp");
  constexpr std::size_t first_run = 54 + 1024;
  CHECK_ERROR(load(patched(runs, first_run, "\0\1"s)), "runs end in row 0 of 5");
  CHECK_ERROR(load(patched(runs, first_run, "\x09")), "run of the BMP passes the end");
  CHECK_ERROR(load(patched(runs, first_run, "\0\2\x08"s)), "jump of the BMP passes the end");
  CHECK_ERROR(load(patched(image_bytes("565.bmp"), 54, "\0\xfc"s)), "masks are empty or overlap");
  CHECK_ERROR(load(patched(image_bytes("555.bmp"), 10, "\x10")), "inside its header");

  // libtiff only warns of some of these, and claims success.
  for (const char* name : {"1-group3.tif", "1-group4.tif", "rgb-lzw.tif", "rgba-adobe_deflate.tif", "rgb-zstd.tif"}) {
    INFO(name);
    CHECK_ERROR(load(patched(image_bytes(name), 9, std::string(6, '\0'))), "damaged");
  }
  const std::string tiff = image_bytes("ycbcr-jpeg.tif");
  CHECK_ERROR(load(patched(tiff, tiff.find("\xff\xda") + 20, "\xff\xd9")), "premature end");
}

TEST_CASE("load_image refuses what is past its limits") {
  const std::string jpeg = image_bytes("progressive.jpg");
  CHECK_ERROR(load(patched(jpeg, jpeg.find("\xff\xc2") + 5, "\x40\0\x40\0"s)), "16384 x 16384", "limit");
  CHECK_ERROR(load(patched(image_bytes("rgb-8.png"), 16, std::string(8, '\xff'))), "4294967295 x", "limit");
  CHECK_ERROR(load(patched(image_bytes("rgb-lossy.webp"), 26, "\xff\x3f\xff\x3f")), "16383 x 16383", "limit");
  CHECK_ERROR(load(patched(image_bytes("runs-8.bmp"), 22, "\0\0\0\x80"s)), "7 x 2147483648", "limit");
  CHECK_ERROR(load(patched(image_bytes("555.bmp"), 18, "\0"s)), "0 x 5");
  const std::string strip = image_bytes("ycbcr-subsampled.tif");
  CHECK_ERROR(load(with_tag(with_tag(strip, 256, 20000), 257, 20000)), "20000 x 20000", "limit");
  const std::string tiles = image_bytes("planar-tiles.tif");
  CHECK_ERROR(load(with_tag(with_tag(tiles, 322, 16384), 323, 16384)), "tiles of 16384 x 16384", "limit");

  std::string scans = jpeg.substr(0, jpeg.size() - 2);
  for (int i = 0; i < 500; ++i) scans += jpeg.substr(jpeg.rfind("\xff\xda"), 10);
  CHECK_ERROR(load(scans + "\xff\xd9"), "more than 500 scans");

  const test::Folder folder;
  resize_file(folder.write("huge.png", ""), (1U << 30) + 1);
  CHECK_ERROR(load_image(folder / "huge.png"), "1073741825 bytes", "limit");
}

TEST_CASE("load_image names a kind of file that it does not read") {
  CHECK_ERROR(load("GIF89a"), "some.jpg", "not a JPEG, PNG, WebP, BMP or TIFF", "GIF");
  CHECK_ERROR(load("\0\0\0 ftypavif"s), "AVIF");
  CHECK_ERROR(load("P6 1 1 255 abc"), "PPM");
  CHECK_ERROR(load("<html>"), "web page");
  CHECK_ERROR(load(""), "empty");
  const std::string jpeg = image_bytes("420.jpg");
  CHECK_ERROR(load(patched(jpeg, jpeg.find("\xff\xc0") + 4, "\x0c")), "JPEG of 12 bits");
  CHECK_ERROR(load(patched(jpeg, jpeg.find("\xff\xc0"), "\xff\xc3")), "lossless JPEG");
  CHECK_ERROR(load(patched(image_bytes("top-down.bmp"), 30, "\4")), "wraps a JPEG");
  CHECK_ERROR(load(patched(image_bytes("top-down.bmp"), 28, "\x40")), "64 bits");
  CHECK_ERROR(load(patched(image_bytes("v2-xbgr.bmp"), 62, "\xff")), "more than 8 bits");
  CHECK_ERROR(load(with_tag(image_bytes("rgb-raw.tif"), 262, 8)), "Lab");
  CHECK_ERROR(load(with_tag(image_bytes("rgb-raw.tif"), 262, 1)), "grey TIFF of 3 x 8-bit unsigned samples");
  CHECK_ERROR(load(with_tag(image_bytes("rgb-raw.tif"), 259, 34712)), "compressed by scheme 34712");
  CHECK_ERROR(load(with_tag(image_bytes("orientation-2.tif"), 339, 3)), "1 x 8-bit floating samples");
}

TEST_CASE("the image libraries print nothing, and keep their global handlers") {
  const TIFFErrorHandler before = TIFFSetErrorHandler(nullptr);
  TIFFSetErrorHandler(before);
  const test::Folder folder;
  const sg::detail::Descriptor console(dup(STDERR_FILENO));
  dup2(sg::detail::Descriptor(creat((folder / "printed").c_str(), 0600)).get(), STDERR_FILENO);
  int refused = 0;
  for (const std::string& name : fixture_names()) {
    const std::string bytes = image_bytes(name);
    for (std::size_t ninth = 1; ninth < 9; ++ninth) {
      try {
        load_image<double>(folder.write("image", patched(bytes, bytes.size() * ninth / 9, "\xff\1\0"s)), unchanged);
      } catch (const sg::Error&) {
        ++refused;
      }
    }
  }
  dup2(console.get(), STDERR_FILENO);
  CHECK(refused > 300);
  CHECK(test::read_file(folder / "printed").empty());
  CHECK(TIFFSetErrorHandler(before) == before);
}

}  // namespace images_test
