#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <string>
#include <type_traits>

#include "io/child.hpp"
#include "io/folder.hpp"
#include "io/training_run.hpp"
#include "support/tensors.hpp"

namespace checkpoint_test {

using Run = test::training_run::Run<test::Device>;
using sg::io::load_checkpoint;
using sg::io::save_checkpoint;
using test::training_run::bits_of;

TEST_CASE("a run resumed from any step ends with the bits of one that never stopped") {
  const test::Folder folder;
  sg::manual_seed(1);
  Run whole;
  whole.train([&] {
    save_checkpoint(folder / std::to_string(whole.step), whole.parts);
    return true;
  });
  REQUIRE(whole.step == 9);
  const std::string expected = bits_of(whole.parts);
  for (int step = 1; step <= 9; ++step) {
    INFO("from step " << step);
    sg::manual_seed(2);
    Run resumed(step % 3);
    if (step % 2 == 0) std::reverse(resumed.parts.begin(), resumed.parts.end());
    load_checkpoint(folder / std::to_string(step), resumed.parts);
    if (step % 2 == 0) std::reverse(resumed.parts.begin(), resumed.parts.end());
    CHECK(resumed.step == step);
    resumed.train();
    CHECK((bits_of(resumed.parts) == expected));
  }
}

TEST_CASE("a run killed in the middle of a save resumes from the save before") {
  if (!std::is_same_v<test::Device, sg::Cpu>) SG_SKIP("a GPU cannot be used after a fork");
  const test::Folder folder;
  REQUIRE(test::is_killed([&] {
    sg::manual_seed(1);
    Run run;
    run.train([&] {
      const test::FileSizeLimit limit(run.step == 5 ? file_size(folder / "run") - 100 : 1 << 20,
                                      test::FileSizeLimit::kills);
      save_checkpoint(folder / "run", run.parts);
      return true;
    });
  }));
  sg::manual_seed(1);
  Run whole;
  whole.train();
  const std::string expected = bits_of(whole.parts);
  Run resumed;
  load_checkpoint(folder / "run", resumed.parts);
  CHECK(resumed.step == 4);
  resumed.train();
  CHECK((bits_of(resumed.parts) == expected));
}

TEST_CASE("a checkpoint of each version still resumes its run") {
  const std::string version = GENERATE("1", "2");
  sg::manual_seed(1);
  Run whole;
  whole.train();
  Run resumed;
  load_checkpoint(test::fixture_file("checkpoint-v" + version + ".safetensors"), resumed.parts);
  CHECK(resumed.step == 4);
  resumed.train();
  // Not bit for bit: another build wrote the file.
  test::check_close(resumed.net.last.weight, whole.net.last.weight);
  test::check_close(resumed.ema.state_dict().get<double>("last.weight"),
                    whole.ema.state_dict().get<double>("last.weight"));
  CHECK(resumed.scaler.get_scale() == whole.scaler.get_scale());
}

TEST_CASE("a checkpoint with a flipped bit or a zeroed tail is refused") {
  const test::Folder folder;
  Run run;
  run.train([&] { return run.step < 2; });
  const std::string good = bits_of(run.parts);
  std::uint64_t header = 0;
  std::memcpy(&header, good.data(), sizeof header);
  std::mt19937 engine(0);
  for (int trial = 0; trial < 200; ++trial) {
    std::string bad = good;
    const std::size_t first = trial % 2 == 0 ? 8 + header : 0;
    const std::size_t at = first + engine() % (bad.size() - first);
    bad[at] = static_cast<char>(bad[at] ^ 1 << engine() % 8);
    INFO("byte " << at << " of " << good.substr(at < 20 ? 0 : at - 20, 40));
    CHECK_ERROR(load_checkpoint(folder.write("bad", bad), run.parts), "bad");
  }
  const auto zeroed = folder.write("zeroed", good.substr(0, good.size() - 100) + std::string(100, '\0'));
  CHECK_ERROR(load_checkpoint(zeroed, run.parts), "damaged", "checksum");
  CHECK_ERROR(sg::io::load(zeroed), "damaged", "checksum");
  CHECK((bits_of(run.parts) == good));
}

TEST_CASE("a restore that fails at any entry changes nothing") {
  const test::Folder folder;
  const sg::StateDict good = sg::io::load(test::fixture_file("checkpoint-v1.safetensors"));
  for (const int steps : {0, 6}) {
    Run run;
    if (steps > 0) run.train([&] { return run.step < steps; });
    const std::string before = bits_of(run.parts);
    std::set<std::string> tried;
    for (const std::string& key : good.keys()) {
      const std::string part = key.substr(0, key.find('.'));
      if (!tried.insert(part).second) continue;
      INFO(key);
      sg::StateDict bad = good;
      bad.set(key, sg::zeros<double>({7, 7}));
      sg::io::save(folder / "bad", bad);
      CHECK_ERROR(load_checkpoint(folder / "bad", run.parts), "io::load_checkpoint", "bad: cannot restore \"" + part);
      CHECK((bits_of(run.parts) == before));
    }
    CHECK(tried.size() == 8);
  }
}

struct Vocabulary {
  std::string letters;

  sg::StateDict state_dict() const {
    sg::StateDict state;
    state.metadata["letters"] = letters;
    return state;
  }
  void load_state_dict(const sg::StateDict& state) { letters = state.metadata.at("letters"); }
};

TEST_CASE("numbers, tensors and a program's own types are parts, in the documented format") {
  const test::Folder folder;
  Vocabulary vocabulary{"aé,\""};
  test::Tensor<double> x = test::leaf<double>({2}, {1, 2});
  const test::Tensor<double> handle = x;
  float best = 0.25;
  std::uint64_t tokens = UINT64_MAX;
  const std::vector<sg::io::Part> parts{{"語彙", vocabulary}, {"x", x}, {"best", best}, {"tokens", tokens}};
  sg::manual_seed(7);
  const double first = sg::rand<double>({}).item();
  save_checkpoint(folder / "run", parts);
  const double second = sg::rand<double>({}).item();

  sg::StateDict file = sg::io::load(folder / "run");
  const auto hash = [](std::string_view bytes) { return std::to_string(XXH3_64bits(bytes.data(), bytes.size())); };
  const double saved_best = 0.25;
  const std::string line =
      "value F64 [] " + hash({reinterpret_cast<const char*>(&saved_best), sizeof saved_best}) + "\n";
  const std::string checksums = file.metadata.extract("samegrad_checksums").mapped();
  CHECK(checksums.starts_with(hash(line) + ","));
  CHECK(checksums.find("," + hash("letters text " + hash(vocabulary.letters) + "\n") + ",") != std::string::npos);
  CHECK(file.metadata == std::map<std::string, std::string>{{"samegrad_checkpoint", "2"},
                                                            {"samegrad_parts", "best,tokens,x,語彙"},
                                                            {"語彙.letters", "aé,\""}});
  CHECK(file.keys() ==
        std::vector<std::string>{"random.seed", "random.calls", "x.value", "best.value", "tokens.value"});
  test::check_equal(file.get<std::int64_t>("random.seed"), {7});
  test::check_equal(file.get<std::int64_t>("random.calls"), {1});
  CHECK(sg::io::load_part(folder / "run", "x").keys() == std::vector<std::string>{"value"});

  vocabulary = {};
  x.detach().zero_();
  best = 0;
  tokens = 0;
  load_checkpoint(folder / "run", parts);
  CHECK(vocabulary.letters == "aé,\"");
  test::check_equal(handle, {1, 2});
  CHECK(x.requires_grad());
  CHECK(best == 0.25);
  CHECK(tokens == UINT64_MAX);
  CHECK(first != second);
  CHECK(sg::rand<double>({}).item() == second);
}

TEST_CASE("checkpoints refuse other parts, other versions and other files") {
  const test::Folder folder;
  const std::filesystem::path path = folder / "run";
  int number = 300;
  for (const char* name : {"", "a.b", "a,b", "random"})
    CHECK_ERROR(save_checkpoint(path, {{name, number}}), "name", name);
  CHECK_ERROR(save_checkpoint(path, {{"a", number}, {"a", number}}), "two parts");
  save_checkpoint(path, {{"a", number}, {"b", number}});
  CHECK_ERROR(load_checkpoint(path, {{"a", number}, {"c", number}}), "lacks [c]", "also has [b]", "load_part");
  CHECK_ERROR(sg::io::load_part(path, "c"), "no part \"c\"", "[a,b]");
  std::uint8_t small = 0;
  CHECK_ERROR(load_checkpoint(path, {{"a", number}, {"b", small}}), "\"b\"", "300 does not fit");

  sg::StateDict state = sg::io::load(path);
  const auto load_edited = [&] {
    sg::io::save(path, state);
    load_checkpoint(path, {{"a", number}, {"b", number}});
  };
  state.set("c.value", sg::ones<double>({}));
  CHECK_ERROR(load_edited(), "\"c.value\" belongs to none");
  state.metadata["samegrad_checkpoint"] = "3";
  CHECK_ERROR(load_edited(), "version \"3\"", "versions 1 to 2");
  state.metadata.clear();
  CHECK_ERROR(load_edited(), "not a checkpoint", "io::load");
}

}  // namespace checkpoint_test
