// The operations that choose, move, order or compare elements.
#pragma once

#include "samegrad/ops/compare.hpp"
#include "samegrad/ops/cumsum.hpp"
#include "samegrad/ops/embedding.hpp"
#include "samegrad/ops/gather.hpp"
#include "samegrad/ops/interpolate.hpp"
#include "samegrad/ops/mask.hpp"
#include "samegrad/ops/pad.hpp"
#include "samegrad/ops/rearrange.hpp"
#include "samegrad/ops/sample.hpp"
#include "samegrad/ops/sort.hpp"
#include "samegrad/ops/subscript.hpp"
