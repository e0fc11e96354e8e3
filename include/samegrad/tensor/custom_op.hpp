// Lets users put their own operations on the tape.
#pragma once

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "samegrad/tensor/tensor.hpp"

namespace samegrad {

/// Returns `result` as a function of `inputs` whose gradient is your own; what `result` had recorded is dropped.
/// `backward(grad, saved)` runs under `NoGrad` and returns one tensor for each input, undefined where there is no
/// gradient. Pass what it needs in `saved`, which is checked for writes and freed after use. `name` is a literal.
template <TensorLike X, class Y = detail::TensorOf<X>>
Y custom_op(const char* name, const X& result, const std::vector<std::type_identity_t<Y>>& inputs,
            const std::vector<std::type_identity_t<Y>>& saved,
            std::type_identity_t<std::function<std::vector<Y>(const Y&, const std::vector<Y>&)>> backward) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  static_assert(detail::holds<Floating<ElementOf<X>>>, "samegrad: only floating-point tensors can have gradients");
  std::vector<Borrowed<Array>> arrays;
  arrays.reserve(saved.size());
  for (const Y& tensor : saved) arrays.emplace_back(array_or_none(tensor));
  auto differentiate = [name, count = inputs.size(), kept = saved.size(),
                        function = std::move(backward)](Backward& pass) {
    std::vector<Y> tensors;
    for (std::size_t i = 0; i < kept; ++i)
      tensors.push_back(pass.saved(i).defined() ? Y(AnyTensor(pass.saved(i))) : Y());
    // The user may write to this, and other nodes may share it.
    const Array& grad = pass.grad();
    const std::vector<Y> gradients = function(Y(AnyTensor(copy_of(grad, grad.order()))), tensors);
    if (gradients.size() != count)
      fail(name, "backward returned ", gradients.size(), " gradients for ", count, " inputs");
    for (std::size_t i = 0; i < count; ++i) {
      if (!pass.needs(i) || !gradients[i].defined()) continue;
      const Array& gradient = array_of(gradients[i]);
      if (gradient.shape != pass.form(i).shape) {
        fail(name, "backward returned the shape ", gradient.shape, " for input ", i, " of shape ", pass.form(i).shape);
      }
      check_same_device(name, pass.form(i), gradient);
      pass.send(i, gradient);
    }
  };
  return Y(record(name, array_of(evaluated(result)), std::vector<Borrowed<AnyTensor>>(inputs.begin(), inputs.end()),
                  arrays, std::move(differentiate)));
}

}  // namespace samegrad
