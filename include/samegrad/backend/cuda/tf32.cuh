// The switch that lets float products and convolutions use TF32.
#pragma once

#include <atomic>

#include "samegrad/core/config.hpp"

namespace samegrad {
namespace detail::cuda {

SG_DETAIL_SHARED inline std::atomic<bool> tf32_allowed{false};

}  // namespace detail::cuda

namespace cuda {

/// Whether float products and convolutions may round their inputs to TF32, for speed. Off to begin with.
inline bool allow_tf32() { return detail::cuda::tf32_allowed.load(); }
inline void set_allow_tf32(bool allow) { detail::cuda::tf32_allowed.store(allow); }

}  // namespace cuda
}  // namespace samegrad
