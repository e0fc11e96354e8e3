// The library's side.
#include "library.hpp"

#include "samegrad/samegrad.hpp"

namespace linking {

namespace sg = samegrad;

const Library* linking_library() {
  static constexpr Library library{
      .records = [] { return sg::Tensor(sg::ones<float>({1}).requires_grad_() * 2).requires_grad(); },
      .draw = [] { return sg::rand<float>({1}).item(); },
      .sum_of_ones = [](int count) -> double { return sum(sg::ones<float>({count})).item(); },
      .softmax_of_zeros = [](int count) { return max(softmax(sg::zeros<float>({count}), 0)).item(); },
      .throw_error = [] { (void)sg::ones<float>({2}).view({3}); }};
  return &library;
}

}  // namespace linking
