#include "samegrad/core/random.hpp"

#include <cstdint>
#include <vector>

#include "support/test.hpp"

namespace test::random_test {

using Words = std::vector<std::uint32_t>;

Words philox(const Words& counter, const Words& key) {
  const auto join = [](std::uint32_t low, std::uint32_t high) { return std::uint64_t{high} << 32 | low; };
  const auto block =
      sg::detail::philox({join(key[0], key[1]), join(counter[2], counter[3])}, join(counter[0], counter[1]));
  return {block.words, block.words + 4};
}

TEST_CASE("Philox4x32-10 gives the known answers published with Random123") {
  CHECK(philox(Words(4, 0), Words(2, 0)) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox(Words(4, ~0U), Words(2, ~0U)) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

}  // namespace test::random_test
