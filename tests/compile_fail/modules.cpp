// Mistakes with modules.
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "samegrad/samegrad.hpp"

namespace sg = samegrad;
using Linear = sg::nn::Linear<float, sg::Cpu>;

template <class Member>
struct Holder {
  Member member;
  SG_MODULE(member)
};

#ifdef CASE_member_left_out  // error: SG_MODULE_must_list_every_data_member
struct Forgetful {
  Linear first{1, 1};
  Linear second{1, 1};
  SG_MODULE(first)
};
#endif
#ifdef CASE_bare_tensor  // error: a module cannot hold a bare Tensor
Holder<sg::Tensor<float>> bare;
#endif
#ifdef CASE_list_of_bare_tensors  // error: a module cannot hold a bare Tensor
Holder<std::vector<sg::Tensor<float>>> list;
#endif
#ifdef CASE_pointer  // error: a module cannot hold a pointer
Holder<std::shared_ptr<Linear>> pointer;
#endif
#ifdef CASE_reference  // error: a module cannot hold a reference
struct Borrower {
  Linear& layer;
  SG_MODULE(layer)
};
#endif
#ifdef CASE_unreflected_type  // error: a type that could hide a tensor
Holder<std::function<void()>> closure;
#endif
#ifdef CASE_derived_from_a_layer  // error: final
struct Child : Linear {};
#endif
#ifdef CASE_derived_from_a_module  // error: make the base a member instead
struct Heir : Holder<int> {
  Linear hidden{1, 1};
};
Holder<Heir> heir;
#endif
#ifdef CASE_move_that_copies  // error: a module must move without throwing
struct Slow {
  Linear layer{1, 1};
  SG_MODULE(layer)
  ~Slow() {}
};
#endif

void mistakes([[maybe_unused]] Linear& a, [[maybe_unused]] Linear& b, [[maybe_unused]] Holder<int>& plain,
              [[maybe_unused]] sg::Tensor<double> wide, [[maybe_unused]] sg::Tensor<std::int64_t> labels,
              [[maybe_unused]] sg::Tensor<float, sg::Cuda> on_gpu) {
#ifdef CASE_copy_of_a_parameter  // error: this would copy a Parameter
  auto w = a.weight;
#endif
#ifdef CASE_tying_by_assignment  // error: this would not tie weights
  a.weight = b.weight;
#endif
#ifdef CASE_integer_parameter  // error: a Parameter must be floating
  sg::nn::Parameter<std::int64_t, sg::Cpu> counts;
#endif
#ifdef CASE_input_of_another_dtype  // error: conversions are written out
  a(wide);
#endif
#ifdef CASE_input_on_another_kind_of_device  // error: conversions are written out
  a(on_gpu);
#endif
#ifdef CASE_product_of_two_dtypes  // error: the tensors have different dtypes
  matmul(a.weight, wide);
#endif
#ifdef CASE_softmax_of_integers  // error: needs a floating-point tensor
  softmax(labels, 0);
#endif
#ifdef CASE_join_of_two_dtypes  // error: must have one dtype
  sg::cat({a.weight, wide});
#endif
#ifdef CASE_parameters_of_a_module_with_none  // error: this module has no parameters
  plain.parameters();
#endif
}
