// Operations and optimizers in float.
#include "samegrad/samegrad.hpp"

namespace samegrad::detail {

SG_DETAIL_FLOATING_INSTANCES(, float)
SG_DETAIL_WIDE_INSTANCES(, float)

}  // namespace samegrad::detail
