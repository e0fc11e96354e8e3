// The library's half of models.py: `models TASK FOLDER OPTIONS INPUTS RESULTS`. OPTIONS is JSON, and the last two are
// safetensors files.
#include <exception>
#include <iostream>
#include <string>

#include "samegrad/pretrained.hpp"

namespace sg = samegrad;

namespace {

using Json = nlohmann::json;
using Lm = sg::models::CausalLm<float, sg::Cpu>;

template <class Model>
Model load(const std::string& folder, const Json& options) {
  Model model = Model::from_pretrained(folder, {.weights = static_cast<sg::Weights>(options.value("weights", 0))});
  if (options.contains("adapter")) sg::lora::load(options["adapter"].get<std::string>(), model);
  return model;
}

template <class Model>
void save(Model& model, const Json& options) {
  if (options.contains("save_adapter")) sg::lora::save(options["save_adapter"].get<std::string>(), model);
  if (!options.contains("save")) return;
  if (options.contains("adapter")) sg::lora::merge(model);
  model.save_pretrained(options["save"].get<std::string>());
}

template <class Model, class... Inputs>
void infer(const std::string& folder, const Json& options, sg::StateDict& results, const Inputs&... inputs) {
  auto model = load<Model>(folder, options);
  const sg::NoGrad no_grad;
  results.set("out", model(inputs...));
  save(model, options);
}

/// One step for each batch of `tokens` [steps, batch, length].
void train(const std::string& folder, const Json& options, const sg::StateDict& inputs, sg::StateDict& results) {
  Lm lm = load<Lm>(folder, options);
  const auto tokens = inputs.get<std::int64_t>("tokens");
  const auto labels = inputs.get<std::int64_t>("labels");
  sg::optim::AdamW opt(lm.parameters(), {.lr = options["lr"].get<double>()});
  std::vector<float> losses;
  for (std::int64_t step = 0; step < tokens.size(0); ++step) {
    opt.zero_grad();
    const sg::Tensor loss = lm.loss(tokens[step], labels[step]);
    loss.backward();
    opt.step({.max_norm = 1});
    losses.push_back(loss.item());
  }
  results.set("out", sg::tensor<float>(losses));
  save(lm, options);
}

sg::StateDict run(const std::string& task, const std::string& folder, const Json& options,
                  const sg::StateDict& inputs) {
  namespace models = sg::models;
  sg::StateDict results;
  const auto ids = [&](const char* name) {
    return inputs.contains(name) ? inputs.get<std::int64_t>(name) : Lm::Tokens{};
  };
  const models::EncoderOptions<> texts{ids("attention_mask"), ids("token_type_ids")};
  if (task == "causal") infer<Lm>(folder, options, results, ids("input_ids"));
  if (task == "classify")
    infer<models::SequenceClassifier<float, sg::Cpu>>(folder, options, results, ids("input_ids"), texts);
  if (task == "embed")
    infer<models::SentenceEncoder<float, sg::Cpu>>(folder, options, results, ids("input_ids"), texts);
  if (task == "image")
    infer<models::ImageClassifier<float, sg::Cpu>>(folder, options, results, inputs.get<float>("pixel_values"));
  if (task == "train") train(folder, options, inputs, results);
  if (task == "generate") {
    results.set(
        "out", load<Lm>(folder, options).generate(ids("input_ids"), {.max_new_tokens = 40, .repetition_penalty = 1.2}));
  }
  if (task == "loss") results.set("out", load<Lm>(folder, options).loss(ids("input_ids"), ids("input_ids")));
  return results;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 6) throw sg::Error("usage: models TASK FOLDER OPTIONS INPUTS RESULTS");
  sg::io::save(argv[5], run(argv[1], argv[2], Json::parse(argv[3]), sg::io::load(argv[4])));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
