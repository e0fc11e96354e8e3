#include "parallel/strategies.hpp"
#include "pretrained/folders.hpp"

namespace test::batches_test {

using namespace pretrained;  // NOLINT(google-build-using-namespace)
using pretrained::close;

struct Sample {
  std::vector<std::int64_t> input_ids;
  std::vector<std::int64_t> labels;
};

sg::data::ListDataset<Sample> samples() {
  std::vector<Sample> all;
  for (const std::int64_t length : {9, 2, 1, 14, 5}) {
    Sample& one = all.emplace_back();
    for (std::int64_t i = 0; i < length; ++i) {
      one.input_ids.push_back((7 * i + length) % 37);
      one.labels.push_back(i % 4 == 2 ? -100 : one.input_ids.back());
    }
  }
  return sg::data::ListDataset(all);
}

TEST_CASE("a collate_fn sees the whole batch, on every rank") {
  const auto pad = [](const std::vector<Sample>& batch) {
    Lm::Rows rows;
    for (const Sample& one : batch) rows.push_back(one.input_ids);
    return sg::data::pad_sequences(rows, 0);
  };
  sg::data::DataLoader whole(samples(), {.batch_size = 3}, pad);
  sg::data::DataLoader second_of_two(samples(), {.batch_size = 3, .num_workers = 2}, pad, {1, 2});
  const auto [tokens, mask] = *whole.begin();
  check_equal(sum(mask, 1), {9, 2, 1});
  check_equal((*second_of_two.begin()).first, tokens.narrow(0, 2, 1));
  const auto uneven = [](const std::vector<Sample>& /*batch*/) {
    return std::pair{sg::ones<float>({2}), sg::ones<float>({3})};
  };
  CHECK_ERROR(*sg::data::DataLoader(samples(), {}, uneven).begin(), "collate_fn", "same number of rows");
}

TEST_CASE("packed sequences give one device's loss and gradients, and stay on their devices", "[ranks]") {
  for (const char* name : {"qwen3", "gpt2"}) {
    Lm lm = Lm::from_pretrained(folder_of(name));
    lm.train();  // GPT-2 has dropout
    const auto loss_of = [&](const Tokens& tokens, const Tokens& labels, const Tokens& positions) {
      sg::manual_seed(0);
      Tensor<float> loss = lm.loss(tokens, labels, {.position_ids = positions});
      loss.backward();
      return loss;
    };
    const auto [tokens, labels, positions] =
        *sg::data::DataLoader(samples(), {.batch_size = 5}, sg::data::PackSequences{}).begin();
    const Tensor<float> wanted = loss_of(tokens.to(Device{}), labels.to(Device{}), positions.to(Device{}));
    const sg::StateDict gradients = take_gradients(lm);
    for (const Strategy& strategy : strategies()) {
      INFO(name << ", " << strategy);
      const sg::DataParallel dp(lm, strategy);
      sg::data::DataLoader loader(samples(), {.batch_size = 5}, sg::data::PackSequences{}, dp);
      check_close(std::apply(loss_of, *loader.begin()), wanted, close);
      CHECK(dp.traffic().last_gather.empty());
      check_gradients_of(lm, gradients);
      lm.zero_grad();

      // Cut anywhere, the tokens are gathered for attention.
      const auto anyhow = [&](const sg::Tensor<std::int64_t>& x) {
        return dp.split(strategy.own_rows(x).to(Device{}));
      };
      const std::array cut{anyhow(tokens), anyhow(labels), anyhow(positions)};
      check_close(std::apply(loss_of, cut), wanted, close);
      check_gradients_of(lm, gradients);
      lm.zero_grad();
    }
  }
}

TEST_CASE("rows of tokens give one device's gradients", "[ranks]") {
  const Expected wanted("mistral");
  for (const Strategy& strategy : strategies()) {
    INFO(strategy);
    Lm lm = Lm::from_pretrained(folder_of("mistral"));
    const sg::DataParallel dp(lm, strategy);
    const Tokens tokens = dp.split(strategy.own_rows(wanted.ids("tokens")));
    lm.loss(tokens, dp.split(strategy.own_rows(wanted.ids("labels")))).backward();
    CHECK(dp.traffic().last_gather.empty());
    check_gradients_of(lm, wanted.state);
  }
}

TEST_CASE("under Reproducible, adapters have the same bits on any number of devices", "[ranks]") {
  const auto trained = [](const Strategy& strategy) {
    sg::manual_seed(0);
    Lm lm = Lm::from_pretrained(folder_of("llama"), {.weights = sg::Weights::int8});
    sg::lora::attach(lm, {.lora_dropout = 0.1});
    lm.train();
    const sg::DataParallel dp(lm, strategy, sg::parallel::Reproducible{});
    sg::optim::Sgd opt(lm.parameters(), {.lr = 0.5});
    for (const auto& [tokens, labels, positions] :
         sg::data::DataLoader(samples(), {.batch_size = 3, .shuffle = true}, sg::data::PackSequences{}, dp)) {
      opt.zero_grad();
      lm.loss(tokens, labels, {.position_ids = positions}).backward();
      opt.step();
    }
    return lm.model->layers[0].self_attn.k_proj.lora_A.detach().clone();
  };
  const Tensor<float> alone = trained(local(1));
  for (const Strategy& strategy : strategies()) check_equal(trained(strategy), alone);
}

}  // namespace test::batches_test
