// What only an optimized build can show, or has the time for.
#include <cstdint>
#include <vector>

#include "samegrad/samegrad.hpp"
#include "support/returned_expression.hpp"
#include "support/test.hpp"
#include "support/threads.hpp"

namespace optimized_test {

TEST_CASE("results have the same bits on 1, 2 and 3 threads") {
  const auto run = [](int count) {
    const test::Threads threads(count);
    sg::manual_seed(1);
    const sg::Tensor x = sg::randn<double>({509, 613}).requires_grad_();
    const sg::Tensor bias = sg::rand<double>({613}).requires_grad_();
    const sg::Tensor y = exp(x - bias);
    const sg::Tensor loss = sum(y);
    loss.backward();
    return std::vector{loss.to_vector(), sum(y, 0).to_vector(), sum(y, 1).to_vector(), x.grad()->to_vector(),
                       bias.grad()->to_vector()};
  };
  const auto alone = run(1);
  CHECK((run(2) == alone));
  CHECK((run(3) == alone));
}

TEST_CASE("an optimized expression outlives the function that built it") { test::check_returned_expression(); }

TEST_CASE("a tensor may have more than 2^31 elements") {
  const sg::Tensor x = sg::ones<std::uint8_t>({65536, 32769});
  x[-1][-1].fill_(2);
  CHECK(sum(x).item() == 2147549185);
  CHECK(argmax(x).item() == 2147549183);
}

}  // namespace optimized_test
