// What `finetune_lm` and `chat` share: the flag `--weights`, and printing a reply as it is written.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "samegrad/pretrained.hpp"
#include "samegrad/text.hpp"

namespace example {

/// A flag whose value is one of a few words, of which the first is the default.
template <class Enum>
void add_choice(CLI::App& app, const std::string& name, Enum& value, const std::vector<std::string>& words,
                const std::string& help) {
  const auto choose = [&value, words](const std::string& word) {
    value = static_cast<Enum>(std::find(words.begin(), words.end(), word) - words.begin());
  };
  app.add_option_function<std::string>(name, choose, help)->check(CLI::IsMember(words))->default_str(words[0]);
}

inline void add_weights_option(CLI::App& app, samegrad::Weights& weights) {
  add_choice(app, "--weights", weights, {"float32", "bf16", "int8", "int4"}, "How the model's matrices are held");
}

/// Prints what the model writes after `tokens`, and adds it to them. Returns that text.
template <class Lm>
std::string print_reply(const Lm& lm, const samegrad::text::Tokenizer& tokenizer, std::vector<std::int64_t>& tokens,
                        typename Lm::Cache& cache, samegrad::models::GenerateOptions options) {
  options.max_new_tokens = std::min(options.max_new_tokens, lm.context() - std::ssize(tokens));
  options.stop_tokens = lm.stop_tokens();
  if (const auto end = tokenizer.eos_token_id()) options.stop_tokens->push_back(*end);
  auto stream = tokenizer.stream({.skip_special_tokens = true});
  std::string reply;
  const auto show = [&](const std::string& piece) {
    std::cout << piece << std::flush;
    reply += piece;
  };
  options.on_token = [&](std::int64_t /*row*/, std::int64_t token) {
    show(stream.push(token));
    return true;
  };
  tokens = lm.generate({tokens}, cache, options)[0];
  show(stream.finish());
  const bool ended = std::count(options.stop_tokens->begin(), options.stop_tokens->end(), tokens.back()) > 0;
  std::cout << (ended ? "" : " [cut off]") << std::endl;
  return reply;
}

}  // namespace example
