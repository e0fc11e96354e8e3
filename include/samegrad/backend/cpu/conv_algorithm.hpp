// Lets a program keep the CPU's convolutions to the direct algorithm.
#pragma once

#include <atomic>
#include <cstdint>

#include "samegrad/core/config.hpp"

namespace samegrad {

/// `automatic` uses Winograd's algorithm for the 3x3 convolutions, other than those of double, that it makes faster,
/// unless their filters are masked or hold round numbers. Its error is within 2e-5 of the largest result. `direct`
/// multiplies and adds exactly the terms of the definition.
enum class ConvAlgorithm : std::uint8_t { automatic, direct };

namespace detail::cpu {
SG_DETAIL_SHARED inline std::atomic<ConvAlgorithm> conv_algorithm{ConvAlgorithm::automatic};
}  // namespace detail::cpu

inline ConvAlgorithm get_conv_algorithm() { return detail::cpu::conv_algorithm.load(std::memory_order_relaxed); }

/// Sets it for every `Cpu` device of the process.
inline void set_conv_algorithm(ConvAlgorithm algorithm) {
  detail::cpu::conv_algorithm.store(algorithm, std::memory_order_relaxed);
}

}  // namespace samegrad
