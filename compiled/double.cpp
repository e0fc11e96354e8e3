// Operations and optimizers in double.
#include "samegrad/samegrad.hpp"

namespace samegrad::detail {

SG_DETAIL_FLOATING_INSTANCES(, double)
SG_DETAIL_WIDE_INSTANCES(, double)

}  // namespace samegrad::detail
