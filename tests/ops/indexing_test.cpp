// Each indexing operation against PyTorch: in every floating dtype, by finite differences, and on split tensors.
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "parallel/strategies.hpp"

namespace indexing_test {

using test::Device;
using Mode = sg::InterpolateMode;

template <class T>
struct Case {
  std::string name;
  /// A letter for each input: 'r' if its rows are a batch's, and 'w' if it is whole. A last '!' allows a gather.
  std::string_view placements;
  test::Tensor<T> (*call)(const test::Tensors<T>&);
};

template <class T>
std::vector<Case<T>> cases() {
  using X = test::Tensor<T>;
  using In = const test::Tensors<T>&;
  using sg::cast;
  using I = std::int64_t;
  using sg::PadMode;
  // clang-format off
  return {
      {"index_select", "rw", [](In x) { return index_select(x[0], 1, cast<I>(x[1])); }},
      {"index_select_rows", "wr", [](In x) { return index_select(x[0], 0, cast<std::int32_t>(x[1])); }},
      {"index_add", "rwr", [](In x) { return index_add(x[0], -1, cast<I>(x[1]), x[2]); }},
      {"index_rows", "wr", [](In x) { return index(x[0], cast<I>(x[1])); }},
      {"index_mask", "rr", [](In x) { return index(x[0], x[1] != 0); }},
      {"put_rows", "rww!", [](In x) { return index_put(x[0], cast<I>(x[1]), x[2]); }},
      {"put_mask", "rrr!", [](In x) { return index_put(x[0], x[1] != 0, x[2]); }},
      {"embedding", "rw", [](In x) { return embedding(cast<I>(x[0]), x[1]); }},
      {"embedding_padded", "rw", [](In x) { return embedding(cast<I>(x[0]), x[1], {.padding_idx = -2}); }},
      {"one_hot", "r", [](In x) { return sg::one_hot<T>(cast<I>(x[0]), 4); }},

      {"gather", "rr", [](In x) { return gather(x[0], 1, cast<I>(x[1])); }},
      {"gather_corner", "wr", [](In x) { return gather(x[0], 0, cast<I>(x[1])); }},
      {"gather_expanded", "rw", [](In x) { return gather(x[0], 1, cast<I>(x[1]).reshape({1, 3, 1}).expand({3, 3, 2})); }},
      {"scatter", "rrr", [](In x) { return scatter(x[0], 1, cast<I>(x[1]), x[2]); }},
      {"scatter_corner", "rrr!", [](In x) { return scatter(x[0], 0, cast<I>(x[1]), x[2]); }},
      {"scatter_expanded", "wrr!", [](In x) { return scatter(x[0], 0, cast<I>(x[1]).unsqueeze(1).expand({2, 3}), x[2]); }},
      {"scatter_value", "rr", [](In x) { return scatter(x[0], -1, cast<I>(x[1]), 2.5); }},
      {"scatter_add", "rrr", [](In x) { return scatter_add(x[0], 1, cast<I>(x[1]), x[2]); }},
      {"scatter_add_rows", "wrr", [](In x) { return scatter_add(x[0], 0, cast<I>(x[1]).unsqueeze(1).expand({5, 2}), x[2]); }},

      {"masked_fill", "rw", [](In x) { return masked_fill(x[0], x[1] != 0, -3); }},
      {"masked_select", "rr", [](In x) { return masked_select(x[0], x[1] != 0); }},
      {"nonzero", "r", [](In x) { return cast<T>(nonzero(x[0])); }},
      {"tril", "r", [](In x) { return tril(x[0], 1); }},
      {"triu", "r", [](In x) { return triu(x[0], -1); }},

      {"flip", "r", [](In x) { return flip(x[0], {1, -1}); }},
      {"flip_rows", "r!", [](In x) { return flip(x[0], 0); }},
      {"roll", "r", [](In x) { return roll(x[0], {5, -1}, {1, 2}); }},
      {"roll_flat", "r!", [](In x) { return roll(x[0], -2); }},
      {"repeat", "r", [](In x) { return repeat(x[0], {2, 1, 3}); }},
      {"repeat_interleave", "r", [](In x) { return repeat_interleave(x[0], 3, 1); }},
      {"repeat_interleave_flat", "r!", [](In x) { return repeat_interleave(x[0], 2); }},
      {"pixel_shuffle", "r", [](In x) { return pixel_shuffle(x[0], 2); }},
      {"pixel_unshuffle", "r", [](In x) { return pixel_unshuffle(x[0], 2); }},
      {"diag_of_matrix", "r", [](In x) { return diag(x[0]); }},
      {"diag_of_list", "r", [](In x) { return diag(x[0]); }},

      {"pad_constant", "r", [](In x) { return pad(x[0], {1, 2, -1, 1}, {.value = 1.5}); }},
      {"pad_rows", "r!", [](In x) { return pad(x[0], {0, 0, 1, 2}); }},
      {"pad_reflect", "r", [](In x) { return pad(x[0], {2, 1, 1, 0}, {.mode = PadMode::reflect}); }},
      {"pad_replicate", "r", [](In x) { return pad(x[0], {2, 1, 1, 0}, {.mode = PadMode::replicate}); }},
      {"pad_circular", "r", [](In x) { return pad(x[0], {2, 1, 1, 0}, {.mode = PadMode::circular}); }},
      {"pad_reflect_cut", "r", [](In x) { return pad(x[0], {-1, 2}, {.mode = PadMode::reflect}); }},
      {"pad_replicate_cut", "r", [](In x) { return pad(x[0], {-1, 2}, {.mode = PadMode::replicate}); }},
      {"pad_circular_cut", "r", [](In x) { return pad(x[0], {-1, 2}, {.mode = PadMode::circular}); }},

      {"cumsum", "r", [](In x) { return cumsum(x[0], 1); }},
      {"cumsum_rows", "r!", [](In x) { return cumsum(x[0], 0); }},
      {"sort", "r", [](In x) -> X { return sort(x[0], 1).values; }},
      {"argsort", "r", [](In x) { return cast<T>(argsort(x[0], -1, {.descending = true})); }},
      {"topk", "r", [](In x) -> X { return topk(x[0], 2).values; }},
      {"topk_few", "r", [](In x) { return cast<T>(topk(x[0], 2).indices); }},
      {"topk_smallest", "r!", [](In x) { return cast<T>(topk(x[0], 2, 0, {.largest = false}).indices); }},

      {"nearest", "r", [](In x) { return interpolate(x[0], {.scale_factor = 2}); }},
      {"nearest_size", "r", [](In x) { return interpolate(x[0], {.size = {3, 7}}); }},
      {"nearest_same", "r", [](In x) { return interpolate(x[0], {.scale_factor = 1.15}); }},
      {"nearest_exact", "r", [](In x) { return interpolate(x[0], {.size = 7, .mode = Mode::nearest_exact}); }},
      {"linear", "r", [](In x) { return interpolate(x[0], {.scale_factor = 1.7, .mode = Mode::linear}); }},
      {"linear_same", "r", [](In x) { return interpolate(x[0], {.scale_factor = 1.15, .mode = Mode::linear}); }},
      {"bilinear", "r", [](In x) { return interpolate(x[0], {.scale_factor = {2, 0.5}, .mode = Mode::bilinear}); }},
      {"bilinear_corners", "r", [](In x) { return interpolate(x[0], {.size = {1, 5}, .mode = Mode::bilinear, .align_corners = true}); }},
      {"trilinear", "r", [](In x) { return interpolate(x[0], {.size = {3, 1, 3}, .mode = Mode::trilinear}); }},
      {"bicubic", "r", [](In x) { return interpolate(x[0], {.size = {5, 3}, .mode = Mode::bicubic}); }},
      {"bicubic_corners", "r", [](In x) { return interpolate(x[0], {.size = 4, .mode = Mode::bicubic, .align_corners = true}); }},
  };
  // clang-format on
}

const test::Fixture& fixture() {
  static const test::Fixture values("indexing");
  return values;
}

std::string key(const Case<double>& c, const char* part, std::size_t i) { return c.name + part + std::to_string(i); }

/// Those that have a gradient require one.
test::Tensors<double> inputs_of(const Case<double>& c) {
  test::Tensors<double> inputs;
  for (std::size_t i = 0; fixture().contains(key(c, ".in", i)); ++i) {
    inputs.push_back(test::make<double>(fixture()[key(c, ".in", i)]));
    inputs.back().requires_grad_(fixture().contains(key(c, ".grad", i)));
  }
  return inputs;
}

void check_result(const Case<double>& c, const test::Tensor<double>& out) {
  test::check_close(gather(out), fixture()[c.name + ".out"]);
}

void run_backward(const Case<double>& c, const test::Tensor<double>& out) {
  if (out.requires_grad()) sum(out * test::make<double>(fixture()[c.name + ".out_grad"])).backward();
}

TEMPLATE_TEST_CASE("Indexing operations give PyTorch's values and gradients", "", double, float, sg::bf16) {
  for (const Case<TestType>& c : cases<TestType>()) test::check_fixture<TestType>(fixture(), c.name, c.call);
}

TEST_CASE("Indexing operations have the gradients that finite differences give") {
  for (const Case<double>& c : cases<double>()) {
    INFO(c.name);
    if (c.name == "embedding_padded") continue;  // it withholds a gradient on purpose
    if (fixture().contains(c.name + ".out_grad")) CHECK(sg::gradcheck(c.call, inputs_of(c)));
  }
}

TEST_CASE("Indexing operations give the same values on channels-last images") {
  for (const Case<double>& c : cases<double>()) {
    INFO(c.name);
    const test::Tensor<double> x = inputs_of(c)[0];
    if (x.dim() != 4 || x.size(1) != 1) continue;
    // Enough channels for the kernels that take whole rows; each is a copy of the fixture's one.
    const auto like_channels = [](const test::Tensor<double>& one) {
      return one.expand({-1, 17, -1, -1}).permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
    };
    const test::Tensor<double> out = c.call({like_channels(x)});
    for (const int channel : {0, 16}) check_result(c, out.narrow(1, channel, 1));
    out.backward(like_channels(test::make<double>(fixture()[c.name + ".out_grad"]) / 17));
    test::check_grad(x, fixture()[key(c, ".grad", 0)]);
  }
}

struct Nothing {
  SG_MODULE()
};

TEST_CASE("Indexing operations give the same on split tensors, and gather only to mix rows", "[ranks]") {
  for (const test::Strategy& s : test::strategies()) {
    Nothing nothing;
    const sg::DataParallel dp(nothing, s);
    for (const Case<double>& c : cases<double>()) {
      INFO(c.name << " on " << s);
      test::Tensors<double> inputs = inputs_of(c);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        test::Tensor<double>& x = inputs[i];
        if (c.placements[i] == 'r') x = dp.split(s.own_rows(x.detach())).requires_grad_(x.requires_grad());
      }
      dp.reset_traffic();
      const test::Tensor<double> out = c.call(inputs);
      run_backward(c, out);
      if (!c.placements.ends_with('!')) CHECK(dp.traffic().last_gather.empty());
      check_result(c, out);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].requires_grad())
          test::check_close(gather(inputs[i].grad().value()), fixture()[key(c, ".grad", i)]);
      }
    }
  }
}

}  // namespace indexing_test
