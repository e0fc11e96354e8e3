// Every dtype on every kind of device, for an overload set that no template argument could be deduced for.
#pragma once

#include <cstdint>

#include "samegrad/core/device.hpp"
#include "samegrad/core/half.hpp"

#define SG_DETAIL_EACH_DTYPE(X, D) \
  X(float, D) X(double, D) X(f16, D) X(bf16, D) X(std::int64_t, D) X(std::int32_t, D) X(std::uint8_t, D) X(bool, D)

/// X(dtype, kind of device)
#define SG_DETAIL_EACH_TENSOR_TYPE(X) SG_DETAIL_EACH_DTYPE(X, Cpu) SG_DETAIL_EACH_DTYPE(X, Cuda)
