// The program's side: it and the library must have one state, and both must compute rightly.
#include <cstdio>

#include "library.hpp"
#include "samegrad/samegrad.hpp"

namespace linking {

int failures_of(const Library& library) {
  namespace sg = samegrad;
  int failures = 0;
  const auto check = [&](bool holds, const char* claim) {
    if (!holds) std::printf("false: %s\n", claim);
    failures += holds ? 0 : 1;
  };

  check(library.records(), "the library records");
  {
    const sg::NoGrad guard;
    check(!library.records(), "the library sees NoGrad");
  }

  sg::manual_seed(7);
  const float first = sg::rand<float>({1}).item();
  const float second = sg::rand<float>({1}).item();
  sg::manual_seed(7);
  check(library.draw() == first, "the library sees manual_seed");
  check(sg::rand<float>({1}).item() == second, "the program sees the library's draw");

  sg::set_num_threads(2);
  constexpr int count = 1 << 20;
  check(library.sum_of_ones(count) == count, "the library's ones are ones");
  check(sum(sg::ones<float>({count})).item() == count, "the program's ones are ones");
  check(library.softmax_of_zeros(64) == 1.0F / 64, "the library's softmax is right");
  check(max(softmax(sg::zeros<float>({64}), 0)).item() == 1.0F / 64, "the program's softmax is right");

  bool caught = false;
  try {
    library.throw_error();
  } catch (const sg::Error&) {
    caught = true;
  }
  check(caught, "the program catches the library's error");
  return failures;
}

}  // namespace linking
