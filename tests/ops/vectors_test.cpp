// Products of fixed rank, `normalize` and `cosine_similarity`. Expected values are arithmetic.
#include "ops/noise.hpp"

namespace vectors_test {

using test::make;
using test::noise;

TEST_CASE("Products of fixed rank compute, and refuse other ranks") {
  const auto v = make<double>({2}, {3, 4});
  const auto m = make<double>({2, 2}, {1, 2, 3, 4});
  test::check_equal(dot(v, v), {25});
  test::check_equal(outer(v, m[0]), {3, 6, 4, 8});
  test::check_equal(mm(m, m), {7, 10, 15, 22});
  test::check_equal(bmm(m.unsqueeze(1), m.unsqueeze(2)), {5, 25});
  CHECK_ERROR(mm(m, v), "mm", "2-d", "[2, 2] and [2]");
  CHECK_ERROR(bmm(m.unsqueeze(0), m.unsqueeze(2)), "bmm", "batch sizes", "[1, 2, 2]");
}

TEST_CASE("Vectors are normalised, a zero one to zero, and compared by angle") {
  const auto x = make<double>({3, 2}, {3, 4, 0, 0, -2, 0});
  test::check_close(normalize(x), {0.6, 0.8, 0, 0, -1, 0});
  test::check_close(normalize(x, {.p = 1, .dim = 0}), {0.6, 1, 0, 0, -0.4, 0});
  test::check_close(cosine_similarity(x, make<double>({2}, {5, 0})), {0.6, 0, -1});
  test::check_gradients([](const test::Tensors<double>& in) { return cosine_similarity(in[0], in[1], {.dim = -1}); },
                        {noise({2, 1, 3}), noise({2, 3})});
}

}  // namespace vectors_test
