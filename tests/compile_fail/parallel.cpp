// Mistakes with DataParallel.
#include "samegrad/samegrad.hpp"

namespace parallel_mistakes {

namespace sg = samegrad;

struct Batch {
  sg::Tensor<float> x;
};

struct Net {
  sg::nn::Linear<float, sg::Cpu> layer{2, 2};
  SG_MODULE(layer)

  sg::Tensor<float> forward(const std::vector<sg::Tensor<float>>& list) { return layer(list[0]); }
  sg::Tensor<float> forward(const Batch& batch) { return layer(batch.x); }
};

void run(Net& net, const sg::Tensor<float>& x) {
  const sg::DataParallel dp(net, sg::parallel::Local{sg::devices<sg::Cpu>(2)});
  dp.train();
  dp({x, x});
  net(Batch{dp.split(x)});
#ifdef CASE_batch_in_a_struct  // error: no argument has a tensor to split
  dp(Batch{x});
#endif
}

}  // namespace parallel_mistakes
