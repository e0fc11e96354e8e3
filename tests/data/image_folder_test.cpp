#include <cstdint>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "data/image_files.hpp"
#include "samegrad/data.hpp"
#include "support/tensors.hpp"

namespace image_folder_test {

using sg::data::ImageFolder;
using sg::data::ImageFolderOf;
using sg::data::ImageReadMode;
using test::check_equal;
using test::image_bytes;

TEST_CASE("ImageFolder numbers classes by name, reads every format, and passes over what tools leave behind") {
  const test::Folder folder;
  folder.write("猫/b.JPG", image_bytes("rgb-lossy.webp"));
  folder.write("猫/a/deep.png", image_bytes("grey-8.png"));
  folder.write("dog/1.webp", image_bytes("rgba-lossless.webp"));
  folder.write("dog/2.bmp", image_bytes("runs-8.bmp"));
  folder.write("dog/3.tiff", image_bytes("rgb-lzw.tif"));
  folder.write("dog/4.jpeg", image_bytes("no-huffman-tables.jpg"));
  folder.write("dog/5.gif", image_bytes("junk-before-end.jpg"));
  for (const char* name :
       {"dog/._1.jpeg", "dog/Thumbs.db", ".ipynb_checkpoints/1.png", "__MACOSX/dog/1.png", "README.txt"}) {
    folder.write(name, "junk");
  }
  const ImageFolder images{folder.path()};
  CHECK(images.classes() == std::vector<std::string>{"dog", "猫"});
  CHECK(images.samples()[6].first == (folder / "猫/a/deep.png").string());
  sg::data::DataLoader loader(transform(images,
                                        [](const auto& image) {
                                          return sg::data::center_crop(image, {5, 7});
                                        }),
                              {.batch_size = 8, .num_workers = 2});
  const auto [x, y] = *loader.begin();
  check_equal(x[5], sg::data::load_image(test::image_fixture("rgb-lossy.webp")));
  check_equal(y, {0, 0, 0, 0, 0, 1, 1});

  folder.write("猫/b.JPG", "junk");
  CHECK_ERROR(*loader.begin(), "猫/b.JPG", "not a JPEG");
  CHECK_ERROR(images.get(7), "sample 7");
  CHECK_ERROR(ImageFolder(folder / "dog"), "one folder for each class");
  CHECK_ERROR(ImageFolder(folder / "absent"), "absent", "No such file");
  folder.write("emu/notes.txt", "");
  CHECK_ERROR(ImageFolder(folder.path()), "emu", "no file named as a JPEG");
  create_directory_symlink(".", folder / "dog/loop");
  CHECK_ERROR(ImageFolder(folder.path()), "loop", "symbolic links");
}

TEST_CASE("ImageFolder lists the bad files when it is made") {
  const test::Folder folder;
  // Each follows a whole copy, and so is not the one of its kind that is decoded.
  for (const std::string name : {"420.jpg", "rgb-8.png", "rgb-lossy.webp", "555.bmp", "runs-4.bmp", "rgb-raw.tif"}) {
    const std::string bytes = image_bytes(name);
    folder.write("a/" + name, bytes);
    folder.write("b/" + name, bytes.substr(0, bytes.size() - 9));
  }
  folder.write("b/moving.jpg", "GIF89a");
  folder.write("b/nothing.png", "");
  CHECK_ERROR(ImageFolder(folder.path()), "b/420.jpg: it is truncated", "b/rgb-8.png: it is truncated",
              "b/rgb-lossy.webp: it is truncated", "b/555.bmp: it is truncated", "b/runs-4.bmp: it is truncated",
              "b/rgb-raw.tif: it is truncated", "b/moving.jpg", "GIF", "b/nothing.png", "empty");
  const ImageFolder unchecked(folder.path(), {.check_files = false});
  CHECK(unchecked.size() == 14);
  CHECK_ERROR(unchecked.get(6), "b/420.jpg: it is truncated");
  for (int i = 0; i < 20; ++i) folder.write("c/" + std::to_string(i) + ".png", "");
  CHECK_ERROR(ImageFolder(folder.path()), "\nand more");
}

TEST_CASE("a folder of depth maps gives the stored values, or is refused when it is made") {
  const test::Folder folder;
  folder.write("a/colour.png", image_bytes("rgb-16.png"));
  folder.write("b/depth.png", test::depth_png({0, 100, 255, 4000}));
  CHECK_ERROR(ImageFolder(folder.path()), "depth.png", "4000", "ImageReadMode::unchanged");
  CHECK_ERROR(ImageFolder(folder.path(), {.mode = ImageReadMode::unchanged}), "depth.png", "uint8 cannot hold");
  const ImageFolderOf<std::int32_t> maps(folder.path(), {.mode = ImageReadMode::unchanged});
  check_equal(maps.get(1).first, test::Array{{1, 1, 4}, {0, 100, 255, 4000}});
}

TEST_CASE("threads that load images at once get their own pixels and their own errors") {
  const test::Folder folder;
  for (const auto& entry : std::filesystem::directory_iterator(test::image_fixture(""))) {
    std::string bytes = test::read_file(entry);
    folder.write("whole/" + entry.path().filename().string(), bytes);
    folder.write("damaged/" + entry.path().filename().string(), bytes.replace(bytes.size() / 3, 2, "\xff\xd9"));
  }
  const ImageFolder images(folder.path(), {.check_files = false});
  const auto read_all = [&] {
    std::vector<std::string> results;
    for (std::int64_t i = 0; i < images.size(); ++i) {
      try {
        const auto pixels = images.get(i).first.to_vector();
        results.emplace_back(pixels.begin(), pixels.end());
      } catch (const sg::Error& error) {
        results.emplace_back(error.what());
      }
    }
    return results;
  };
  std::vector<std::vector<std::string>> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (auto& result : results) threads.emplace_back([&] { result = read_all(); });
  for (std::thread& thread : threads) thread.join();
  const auto alone = read_all();
  for (const auto& result : results) CHECK((result == alone));
}

}  // namespace image_folder_test
