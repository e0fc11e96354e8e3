// Operations in bf16, and what belongs to no one dtype.
#include "samegrad/samegrad.hpp"

namespace samegrad::detail {

SG_DETAIL_FLOATING_INSTANCES(, bf16)
SG_DETAIL_OTHER_INSTANCES()

}  // namespace samegrad::detail
