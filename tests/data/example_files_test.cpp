// The files that the examples read and write.
#include <cstdint>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "../../examples/alphabet.hpp"
#include "../../examples/metrics.hpp"
#include "io/folder.hpp"
#include "support/test.hpp"

namespace example_files_test {

template <class Statement>
std::string error_of(const Statement& statement) {
  try {
    statement();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("the GPT example reads characters, whichever way an editor saved them") {
  const test::Folder folder;
  for (const char* saved :
       {"aé\n語😀é\n", "aé\r語😀é\r", "aé\r語😀é\r\n", "\uFEFFaé\r\n語😀é\r\n", "\uFEFFaé\n\uFEFF語😀é\r"}) {
    example::Alphabet alphabet;
    CHECK(alphabet.encode(example::read_text(folder.write("text", saved)), "text") ==
          std::vector<std::int64_t>{0, 1, 2, 3, 4, 1, 2});
    CHECK(alphabet.size() == 5);
    CHECK(alphabet.decode(4) == "😀");
  }
  CHECK(example::read_text(folder.write("text", "a\r\rb\r\n\r\nc\n\rd\r\r\n")) == "a\n\nb\n\nc\n\nd\n\n");
  // Latin-1, Windows-1252, UTF-16 with and without its mark, and a character cut short.
  for (const std::string& line : std::vector<std::string>{"caf\xE9 ", "it\x92s", "\xFF\xFE", {"a\0", 2}, "\xE8\xAA"}) {
    CHECK(error_of([&] { example::Alphabet().encode("ok\n" + line, "a.txt"); }) ==
          "a.txt is not UTF-8 text, at line 2; save it as UTF-8");
  }
  CHECK(error_of([&] { example::read_text(folder / "absent"); }).ends_with("absent: No such file or directory"));
}

TEST_CASE("an example's metrics have one header, also after resuming") {
  const test::Folder folder;
  std::ostringstream printed;
  std::streambuf* const console = std::cout.rdbuf(printed.rdbuf());
  example::Metrics(folder / "new", true).write({{"epoch", 9}});
  for (const int epoch : {7, 1, 2})
    example::Metrics(folder / "run", epoch == 2).write({{"epoch", epoch}, {"loss", 0.5}});
  example::Metrics(folder / "run", false, false).write({{"epoch", 3}});
  std::cout.rdbuf(console);
  CHECK(test::read_file(folder / "new") == "epoch\n9\n");
  CHECK(test::read_file(folder / "run") == "epoch,loss\n1,0.5\n2,0.5\n");
  CHECK(printed.str().ends_with("epoch 2  loss 0.5\n"));
  CHECK(error_of([&] { const example::Metrics metrics(folder / "absent/run"); }).starts_with("cannot write"));
}

}  // namespace example_files_test
