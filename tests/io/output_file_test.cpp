#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "io/child.hpp"
#include "io/folder.hpp"
#include "samegrad/io.hpp"
#include "support/test.hpp"

namespace output_file_test {

namespace fs = std::filesystem;

void save(const fs::path& path, double value) {
  sg::Tensor<double> weights = sg::full<double>({1000}, value);
  sg::io::save_checkpoint(path, {{"weights", weights}});
}

std::vector<double> load(const fs::path& path) {
  return sg::io::load_part(path, "weights").get<double>("value").to_vector();
}

TEST_CASE("a kill during a save leaves the old checkpoint, and the next save clears up") {
  const test::Folder folder;
  const fs::path path = folder / "run";
  save(path, 1);
  const std::string before = test::read_file(path);
  for (const std::size_t written : {std::size_t{0}, std::size_t{20}, before.size() / 2, before.size() - 1}) {
    CHECK(test::is_killed([&] {
      const test::FileSizeLimit limit(written, test::FileSizeLimit::kills);
      save(path, 2);
    }));
    CHECK(test::read_file(path) == before);
    CHECK(folder.count() == 2);
  }
  save(path, 3);
  CHECK(load(path) == std::vector<double>(1000, 3));
  CHECK(folder.count() == 1);
}

TEST_CASE("a save that runs out of room throws, and leaves only the old checkpoint") {
  const test::Folder folder;
  const fs::path path = folder / "run";
  save(path, 1);
  const std::string before = test::read_file(path);
  for (const std::size_t room : {std::size_t{0}, before.size() - 1}) {
    const auto save_without_room = [&] {
      const test::FileSizeLimit limit(room, test::FileSizeLimit::fails);
      save(path, 2);
    };
    CHECK_ERROR(save_without_room(), "io::save_checkpoint", "run: cannot write it");
    CHECK(test::read_file(path) == before);
    CHECK(folder.count() == 1);
  }
}

TEST_CASE("saves to one path at once each leave a whole file") {
  const test::Folder folder;
  const auto save_and_check = [&](double value) {
    bool whole = true;
    for (int i = 0; i < 5; ++i) {
      save(folder / "run", value);
      const std::vector<double> values = load(folder / "run");
      whole = whole && values == std::vector<double>(1000, values[0]);
    }
    return whole;
  };
  std::vector<std::future<bool>> savers;
  for (const double value : {1, 2, 3}) savers.push_back(std::async(std::launch::async, save_and_check, value));
  for (std::future<bool>& saver : savers) CHECK(saver.get());
  CHECK(folder.count() == 1);
}

TEST_CASE("a save follows a link and keeps the file's permissions") {
  const test::Folder folder;
  const std::string longest(255, 'n');
  fs::create_symlink(longest, folder / "latest");
  save(folder / "latest", 1);
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / longest, owner_only);
  save(folder / "latest", 2);
  CHECK(fs::is_symlink(folder / "latest"));
  CHECK(load(folder / longest)[0] == 2);
  CHECK(fs::status(folder / longest).permissions() == owner_only);
}

TEST_CASE("a save refuses what is not a file") {
  const test::Folder folder;
  CHECK_ERROR(save(folder.path(), 1), "a folder");
  CHECK_ERROR(save(folder / "absent/run", 1), "absent/run", "No such file");
  CHECK_ERROR(save("", 1), "cannot create it: the path is empty");
  fs::create_symlink("loop", folder / "loop");
  CHECK_ERROR(save(folder / "loop", 1), "symbolic links");
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_ERROR(save(folder / "pipe", 1), "not a regular file");
  CHECK(folder.count() == 2);
}

}  // namespace output_file_test
