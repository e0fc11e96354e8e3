// Talks with a language model: each line of the input is a turn.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "device.hpp"
#include "language_model.hpp"
#include "samegrad/pretrained.hpp"
#include "samegrad/text.hpp"

namespace sg = samegrad;

struct Options {
  std::string model;
  std::string adapter;
  std::string system;
  sg::Weights weights = sg::Weights::float32;
  sg::models::GenerateOptions generation{.max_new_tokens = 512};
  std::uint64_t seed = 0;
};

template <class D>
void run(const Options& options) {
  const auto tokenizer = sg::text::Tokenizer::from_pretrained(options.model);
  auto lm = sg::models::CausalLm<float, D>::from_pretrained(options.model, {.weights = options.weights});
  if (!options.adapter.empty()) sg::lora::load(options.adapter, lm);
  if (!tokenizer.has_chat_template()) std::cerr << "This model has no chat template, so it continues each line.\n";
  sg::manual_seed(options.seed);

  std::vector<sg::text::Message> messages;
  if (!options.system.empty()) messages.push_back({"system", options.system});
  const auto first_turn = std::ssize(messages);
  const auto encode = [&] {
    if (tokenizer.has_chat_template()) return tokenizer.encode_chat(messages, {.add_generation_prompt = true});
    return tokenizer.encode(messages.back().content, {.split_special_tokens = true});
  };
  auto cache = lm.make_cache();
  std::vector<std::int64_t> cached;
  const char* mark = isatty(STDIN_FILENO) != 0 ? "> " : "";
  for (std::string line; std::cout << mark << std::flush, std::getline(std::cin, line);) {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    messages.push_back({"user", line});
    std::vector<std::int64_t> tokens = encode();
    const std::int64_t room = lm.context() - std::min(options.generation.max_new_tokens, lm.context() / 2);
    while (std::ssize(tokens) > room && std::ssize(messages) > first_turn + 1) {
      std::cerr << "The conversation is too long, so its oldest turn is forgotten.\n";
      messages.erase(messages.begin() + first_turn, messages.begin() + first_turn + 2);
      tokens = encode();
    }
    if (std::ssize(tokens) >= lm.context()) {
      throw sg::Error("that message has " + std::to_string(tokens.size()) + " tokens, and the model reads " +
                      std::to_string(lm.context()));
    }
    // The template may write earlier turns otherwise than the model did.
    cache.crop(std::mismatch(tokens.begin(), tokens.end() - 1, cached.begin(), cached.end()).first - tokens.begin());
    messages.push_back({"assistant", example::print_reply(lm, tokenizer, tokens, cache, options.generation)});
    cached = tokens;
  }
}

int main(int argc, char** argv) try {
  CLI::App app("Talks with a language model: each line of the input is a turn");
  Options options;
  app.option_defaults()->always_capture_default();
  app.add_option("model", options.model, "A folder, or a name in the Hugging Face cache")->required();
  app.add_option("--adapter", options.adapter, "A folder that finetune_lm or PEFT wrote");
  app.add_option("--system", options.system, "The system message");
  example::add_weights_option(app, options.weights);
  app.add_option("--max-new-tokens", options.generation.max_new_tokens)->check(CLI::Range(1, 1'000'000'000));
  app.add_option("--temperature", options.generation.temperature, "0 takes the likeliest token");
  app.add_option("--top-k", options.generation.top_k);
  app.add_option("--top-p", options.generation.top_p);
  app.add_option("--repetition-penalty", options.generation.repetition_penalty);
  app.add_option("--seed", options.seed);
  const example::DeviceOption device(app);
  CLI11_PARSE(app, argc, argv);

  device.run([&]<class D>(D) { run<D>(options); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
