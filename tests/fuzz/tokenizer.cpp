#include "fuzz/fuzz.hpp"
#include "samegrad/text.hpp"

// The input is a tokenizer.json, and its end also a text.
void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  folder.write("tokenizer.json", bytes);
  const auto tokenizer = samegrad::text::Tokenizer::from_pretrained(folder.path());
  const std::string words =
      "a <s>é  世\n\t½" + std::string(bytes.substr(bytes.size() - std::min<std::size_t>(bytes.size(), 200)));
  try {
    const std::string again = tokenizer.decode(tokenizer.encode_pair(words, "b", {.max_length = 300}).input_ids);
    require(samegrad::detail::unicode::valid_length(again) == again.size());
    tokenizer.encode(words, {.split_special_tokens = true});
  } catch (const samegrad::Error&) {  // which is about the text, and names no file
  }
}
