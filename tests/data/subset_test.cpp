#include <algorithm>
#include <cstdint>
#include <vector>

#include "samegrad/data.hpp"
#include "support/tensors.hpp"

namespace subset_test {

using Numbers = std::vector<std::int64_t>;
using sg::data::random_split;

struct Tens {
  std::int64_t count;

  std::int64_t size() const { return count; }
  static std::int64_t get(std::int64_t i) { return 10 * i; }
};

Numbers sizes_of(const std::vector<sg::data::Subset<Tens>>& parts) {
  Numbers sizes;
  for (const auto& part : parts) sizes.push_back(part.size());
  return sizes;
}

TEST_CASE("a subset gives the chosen samples") {
  const sg::data::Subset chosen(Tens{5}, {4, 0, 4});
  test::check_equal(*sg::data::DataLoader(chosen, {.batch_size = 3}).begin(), {40, 0, 40});
  CHECK_ERROR(chosen.get(3), "sample 3", "there are 3");
  CHECK_ERROR(sg::data::Subset(Tens{5}, {5}), "sample 5", "there are 5");
}

TEST_CASE("random_split deals every sample once, as the seed says") {
  const auto dealt = [](std::uint64_t seed) {
    sg::manual_seed(seed);
    Numbers all;
    for (const auto& part : random_split(Tens{20}, {13, 0, 7})) {
      all.insert(all.end(), part.indices().begin(), part.indices().end());
    }
    return all;
  };
  Numbers all = dealt(1);
  CHECK(all == dealt(1));
  CHECK(all != dealt(2));
  std::sort(all.begin(), all.end());
  CHECK(all == sg::arange<std::int64_t>(20).to_vector());

  CHECK(sizes_of(random_split(Tens{20}, {13, 0, 7})) == Numbers{13, 0, 7});
  CHECK(sizes_of(random_split(Tens{11}, {0.25, 0.25, 0.5})) == Numbers{3, 3, 5});
  CHECK(sizes_of(random_split(Tens{0}, {0.8, 0.2})) == Numbers{0, 0});
  CHECK_ERROR(random_split(Tens{5}, {2, 2}), "5 samples", "got 4");
  CHECK_ERROR(random_split(Tens{5}, {0.5, test::nan}), "add up");
  CHECK_ERROR(random_split(Tens{5}, {2.5, 2.5}), "got 2.5");
  CHECK_ERROR(random_split(Tens{5}, {1.5, -0.5}), "got -0.5");
}

}  // namespace subset_test
