// The library's half of tokens.py: `tokens FOLDER` answers each line of JSON on its input with one on its output.
#include <chrono>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "samegrad/text.hpp"

namespace {

using Json = nlohmann::ordered_json;
using samegrad::text::Tokenizer;

Json chat(const Tokenizer& tokenizer, const Json& request) {
  std::vector<samegrad::text::Message> messages;
  for (Json fields : request["messages"]) {
    messages.push_back({fields["role"], fields["content"]});
    fields.erase("role");
    fields.erase("content");
    messages.back().fields = fields;
  }
  const samegrad::text::ChatOptions options{request["prompt"], request["variables"], request["template"]};
  return {tokenizer.apply_chat_template(messages, options), tokenizer.encode_chat(messages, options)};
}

Json answer(const Tokenizer& tokenizer, const Json& request) {
  if (request.contains("messages")) return chat(tokenizer, request);
  if (request.contains("ids")) {
    return {tokenizer.decode(request["ids"]), tokenizer.decode(request["ids"], {.skip_special_tokens = true})};
  }
  if (request.contains("time")) {
    const auto texts = request["time"].get<std::vector<std::string>>();
    const auto start = std::chrono::steady_clock::now();
    tokenizer.encode_batch(texts);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  const std::string first = request["text"];
  if (!request.contains("pair")) return tokenizer.encode(first);
  const auto both = tokenizer.encode_pair(first, request["pair"].get<std::string>(), {.max_length = request["most"]});
  return {both.input_ids, both.token_type_ids};
}

}  // namespace

int main(int argc, char** argv) try {
  const auto tokenizer = Tokenizer::from_pretrained(argc == 2 ? argv[1] : "");
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = answer(tokenizer, Json::parse(line));
    } catch (const samegrad::Error& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << reply.dump() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
