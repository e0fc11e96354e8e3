// Emulated GPUs, on which the CUDA back end runs unchanged. It is built to make mistakes show:
//
//  - A stream runs nothing until the host, or another stream, waits for it. A missing dependency gives wrong values.
//  - A GPU's memory can be touched only by that GPU's work. Fresh and freed memory reads as NaN, and writes past the
//    end of an allocation are caught.
//  - Kernels run with their real grids. Each thread runs as far as it can before the next starts, in rising order or,
//    if SG_EMULATOR_REVERSED is set, falling. A missing barrier gives wrong values in one of the two.
//  - cuBLAS, cuDNN and NCCL are plain loops that check their arguments. cuDNN's descriptors are the real library's.
//
// It says nothing about speed, nor about how the real libraries and hardware behave.
#pragma once

#include <cstddef>

namespace test::emulator {

inline constexpr int gpus = 8;
inline constexpr std::size_t gpu_bytes = std::size_t{8} << 30;

struct Counts {
  long launches = 0;
  long host_waits = 0;
  long cudnn_calls = 0;
};

Counts counts();

/// Makes cuDNN refuse every convolution.
inline bool cudnn_refuses = false;

}  // namespace test::emulator
