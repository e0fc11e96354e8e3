// The whole CPU back end: its runtime and every kernel.
#pragma once

#include "samegrad/backend/cpu/bounds.hpp"
#include "samegrad/backend/cpu/conv.hpp"
#include "samegrad/backend/cpu/formula.hpp"
#include "samegrad/backend/cpu/gemm.hpp"
#include "samegrad/backend/cpu/map.hpp"
#include "samegrad/backend/cpu/math.hpp"
#include "samegrad/backend/cpu/multi_tensor.hpp"
#include "samegrad/backend/cpu/packed_gemm.hpp"
#include "samegrad/backend/cpu/reduce.hpp"
#include "samegrad/backend/cpu/runtime.hpp"
#include "samegrad/backend/cpu/team.hpp"
