// Tensors, autograd, modules, optimizers, mixed precision and in-process data parallelism, on the CPU.
#pragma once

#include "samegrad/expr/activations.hpp"
#include "samegrad/expr/functions.hpp"
#include "samegrad/expr/in_place.hpp"
#include "samegrad/expr/user_function.hpp"
#include "samegrad/ops/reduce_statistics.hpp"
#include "samegrad/tensor/cast.hpp"
#include "samegrad/tensor/custom_op.hpp"
#include "samegrad/tensor/gradcheck.hpp"
#include "samegrad/tensor/memory.hpp"
#include "samegrad/tensor/print.hpp"
#include "samegrad/tensor/random.hpp"
#include "samegrad/tensor/spans.hpp"
#include "samegrad/tensor/view_functions.hpp"
