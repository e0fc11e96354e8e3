#include <algorithm>
#include <cstdlib>
#include <random>

#include "text/folders.hpp"

namespace test::tokenizer_test {

using tokenizers::Ids;
using tokenizers::Json;
using tokenizers::load;
using tokenizers::Tokenizer;

Tokenizer changed(const char* patch) {
  const Folder folder;
  Json tree = tokenizers::json_in("bytes/tokenizer.json");
  tree.merge_patch(Json::parse(patch));
  folder.write("tokenizer.json", tree.dump());
  return Tokenizer::from_pretrained(folder.path());
}

TEST_CASE("each kind of tokenizer gives transformers' tokens and text") {
  for (const std::string kind : tokenizers::kinds) {
    const Tokenizer tokenizer = load(kind);
    std::vector<std::string> texts;
    std::vector<Ids> all;
    for (const Json& one : tokenizers::json_in(kind + "/cases.json")) {
      INFO(kind << " " << one["text"].dump());
      texts.push_back(one["text"]);
      all.push_back(one["ids"]);
      CHECK(tokenizer.encode(texts.back()) == all.back());
      const auto pair = tokenizer.encode_pair(texts.back(), one["second"].get<std::string>(), {.max_length = 15});
      CHECK(pair.input_ids == one["pair"].get<Ids>());
      CHECK(pair.token_type_ids == one["types"].get<Ids>());
      CHECK(tokenizer.decode(one["noisy"]) == one["decoded"][0].get<std::string>());
      CHECK(tokenizer.decode(one["noisy"], {.skip_special_tokens = true}) == one["decoded"][1].get<std::string>());
    }
    CHECK(tokenizer.encode_batch(texts) == all);
  }
}

TEST_CASE("a stream gives whole characters as soon as they are known") {
  const Tokenizer tokenizer = load("bytes");
  auto stream = tokenizer.stream();
  std::vector<std::string> pieces;
  for (const std::int64_t id : tokenizer.encode("\U0010FFFDq", {.add_special_tokens = false}))
    pieces.push_back(stream.push(id));
  CHECK(pieces == std::vector<std::string>{"", "", "", "\U0010FFFD", "q"});
  CHECK(stream.push(*tokenizer.token_to_id("ô")).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());

  std::mt19937 random(0);
  for (const char* kind : tokenizers::kinds) {
    const Tokenizer other = load(kind);
    auto noise = other.stream();
    for (int i = 0; i < 300; ++i) {
      const std::string piece = noise.push(static_cast<std::int64_t>(random()) % other.vocab_size());
      REQUIRE(sg::detail::unicode::valid_length(piece) == piece.size());
    }
  }
}

TEST_CASE("a long run of one character comes back as it was") {
  for (const char* kind : {"bytes", "fallback"}) {
    for (const char letter : {'e', ' ', '\n', '7'}) {
      const std::string run = "q" + std::string(20'000, letter);
      const Tokenizer tokenizer = load(kind);
      CHECK(tokenizer.decode(tokenizer.encode(run), {.skip_special_tokens = true}) == run);
    }
  }
}

TEST_CASE("special tokens can be spelt as ordinary text") {
  for (const char* kind : tokenizers::kinds) {
    INFO(kind);
    const Tokenizer tokenizer = load(kind);
    CHECK(tokenizer.eos_token_id() == 2);
    const Ids found = tokenizer.encode("a</s>", {.add_special_tokens = false});
    const Ids spelt =
        tokenizer.encode("a</s> </s> ＜/s＞", {.add_special_tokens = false, .split_special_tokens = true});
    CHECK(found.back() == 2);
    CHECK(std::count(spelt.begin(), spelt.end(), 2) == 0);
  }
}

TEST_CASE("a token for a single word is not found beside a letter in a circle") {
  const Tokenizer tokenizer = load("bytes");
  const auto has_token = [&](const char* words) {
    const Ids ids = tokenizer.encode(words);
    return std::count(ids.begin(), ids.end(), *tokenizer.token_to_id("x_1")) > 0;
  };
  CHECK(has_token("x_1\u24B5"));
  CHECK_FALSE(has_token("x_1\u24B6"));
}

TEST_CASE("a tokenizer is found in the hub's cache, and saves itself") {
  const Folder cache;
  cache.write("models--org--name/refs/main", "abc\n");
  load("bytes").save_pretrained(cache / "models--org--name/snapshots/abc");
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  CHECK(Tokenizer::from_pretrained("org/name").encode("the gradient") == load("bytes").encode("the gradient"));
  CHECK_ERROR(Tokenizer::from_pretrained("org/other"), "org/other", "no such folder", "download");
  unsetenv("HF_HUB_CACHE");
}

TEST_CASE("a class that came from the model's configuration is saved") {
  const Folder folder;
  folder.write("model/tokenizer.json", tokenizers::json_in("roberta/tokenizer.json").dump());
  folder.write("model/config.json", R"({"model_type": "roberta"})");
  Tokenizer::from_pretrained(folder / "model").save_pretrained(folder / "alone");
  CHECK(Tokenizer::from_pretrained(folder / "alone").pad_token_id() == 3);
}

TEST_CASE("the file's own padding and truncation do not apply") {
  const Tokenizer tokenizer = changed(R"({"truncation": {"max_length": 2}, "padding": {"strategy": {"Fixed": 99}}})");
  CHECK(tokenizer.encode("one two three") == load("bytes").encode("one two three"));
}

TEST_CASE("bad text, ids and files are refused by name") {
  const Tokenizer tokenizer = load("bytes");
  CHECK_ERROR(tokenizer.encode("caf\xE9 "), "not UTF-8", "byte 3");
  CHECK_ERROR(tokenizer.decode({5, -100}), "negative", "-100");
  CHECK_ERROR(tokenizer.encode("a", {.max_length = 0}), "max_length", "at least 1");
  CHECK_ERROR(tokenizer.id_to_token(9999), "9999");
  CHECK_ERROR(changed(R"({"normalizer": {"type": "Nmt"}})"), "tokenizer.json", "normalizer.type", "Nmt",
              "not supported");
  CHECK_ERROR(changed(R"({"model": {"dropout": 0.1}})"), "model.dropout", "not supported");
  CHECK_ERROR(changed(R"({"model": {"vocab": {"x": -1}}})"), "model.vocab.x", "an id");
  CHECK_ERROR(changed(R"({"model": {"merges": ["no such"]}})"), "model.merges", "not in the vocabulary");
  CHECK_ERROR(changed(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})"),
              "not a regular expression");
  const Tokenizer endless = changed(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a|aa)+\\1$"}}})");
  CHECK_ERROR(endless.encode(std::string(200, 'a') + "b"), "the pattern", "failed");
}

}  // namespace test::tokenizer_test
