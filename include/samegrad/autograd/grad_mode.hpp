// Whether operations on this thread are recorded for backward.
#pragma once

#include <utility>

#include "samegrad/core/config.hpp"

namespace samegrad {
namespace detail {

SG_DETAIL_SHARED inline bool& grad_mode() {
  thread_local bool enabled = true;
  return enabled;
}

template <bool enabled>
class GradModeGuard {
 public:
  GradModeGuard() : previous_(std::exchange(grad_mode(), enabled)) {}
  GradModeGuard(const GradModeGuard&) = delete;
  GradModeGuard& operator=(const GradModeGuard&) = delete;
  ~GradModeGuard() { grad_mode() = previous_; }

 private:
  bool previous_;
};

}  // namespace detail

/// Until the end of the scope, this thread records nothing, and may write in place to tensors that need gradients.
using NoGrad = detail::GradModeGuard<false>;
/// Turns recording back on inside a `NoGrad`.
using EnableGrad = detail::GradModeGuard<true>;

inline bool is_grad_enabled() { return detail::grad_mode(); }

}  // namespace samegrad
