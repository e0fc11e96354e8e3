// The backward pass that records a graph.
#include "samegrad/samegrad.hpp"

namespace samegrad::detail {

SG_DETAIL_DERIVATIVE_INSTANCES()

}  // namespace samegrad::detail
