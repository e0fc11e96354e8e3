#include "fuzz/fuzz.hpp"
#include "samegrad/text.hpp"

void fuzz::read(const test::Folder& /*folder*/, std::string_view bytes) {
  static const auto tokenizer = samegrad::text::Tokenizer::from_pretrained(SG_TEST_FIXTURES "/text/bytes");
  try {
    tokenizer.chat_example({{"user", " é</s>"}, {"assistant", "Yes.", {{"tool_calls", {1, nullptr}}}}},
                           {.chat_template = std::string(bytes)});
  } catch (const samegrad::Error&) {  // which names a line, and no file
  }
}
