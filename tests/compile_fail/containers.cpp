// Mistakes with indices, masks and containers of layers.
#include <cstdint>

#include "samegrad/samegrad.hpp"

namespace sg = samegrad;
using Sequential = sg::nn::Sequential<float, sg::Cpu>;

#ifdef CASE_slice_in_a_module  // error: a module cannot hold a type that could hide a tensor
struct Front {
  sg::nn::SequentialSlice<float, sg::Cpu> layers;
  SG_MODULE(layers)
};
#endif

void mistakes([[maybe_unused]] sg::Tensor<float> x, [[maybe_unused]] sg::Tensor<std::int64_t> labels,
              [[maybe_unused]] Sequential& net) {
#ifdef CASE_floating_index  // error: indices are int64_t or int32_t
  index_select(x, 0, x);
#endif
#ifdef CASE_integer_mask  // error: a mask is a tensor of bool
  masked_fill(x, labels, 0);
#endif
#ifdef CASE_layer_of_another_precision  // error: a layer must have the precision and the kind of device of its
                                        // container
  net.append(sg::nn::Linear<double, sg::Cpu>{2, 2});
#endif
#ifdef CASE_layer_used_twice  // error: this would not share a layer
  net[1] = net[0];
#endif
}
