// The tokenizers that tools/fixtures/text.py writes, and changed copies of them.
#pragma once

#include <filesystem>
#include <string>

#include "io/folder.hpp"
#include "samegrad/text.hpp"
#include "support/test.hpp"

namespace test::tokenizers {

using Json = nlohmann::ordered_json;
using Ids = std::vector<std::int64_t>;
using sg::text::Tokenizer;

inline const std::filesystem::path fixtures = SG_TEST_FIXTURES;
inline constexpr const char* kinds[] = {"bytes",     "roberta", "qwen",     "fallback", "llama",
                                        "wordpiece", "unigram", "charsmap", "cuts"};

inline Json json_in(const std::filesystem::path& path) { return Json::parse(read_file(fixtures / "text" / path)); }
inline Tokenizer load(const std::string& kind) { return Tokenizer::from_pretrained(fixtures / "text" / kind); }

}  // namespace test::tokenizers
