// Digests of values on a GPU (see `core/digest.hpp`), with which ranks compare their tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "samegrad/backend/cuda/fold.cuh"
#include "samegrad/core/digest.hpp"

namespace samegrad::detail::cuda {

struct AddDigests {
  DigestTask tasks[most_digest_tasks];
  Index blocks_per_task;

  __device__ void operator()() const {
    const DigestTask& task = tasks[blockIdx.x / blocks_per_task];
    const int item = task.input.item;
    std::uint32_t sum = item == 4   ? share<std::uint32_t>(task)
                        : item == 8 ? share<std::uint64_t>(task)
                        : item == 2 ? share<std::uint16_t>(task)
                                    : share<std::uint8_t>(task);
    sum = fold_team(sum, block_threads, CombineBy<AddDigests>{*this});
    // Integers add up alike in any order.
    if (threadIdx.x == 0 && sum != 0) atomicAdd(task.sum, sum);
  }

  __device__ static std::uint32_t combine(std::uint32_t a, std::uint32_t b) { return a + b; }

 private:
  template <class Word>
  __device__ std::uint32_t share(const DigestTask& task) const {
    const auto* words = static_cast<const Word*>(task.input.data);
    const Index threads = blocks_per_task * block_threads;
    std::uint32_t sum = 0;
    for (Index i = task.first + thread_number() % threads * task.step; i < task.input.count; i += threads * task.step) {
      sum += digest_term(words[i], static_cast<Word>(task.input.infinity), static_cast<std::uint32_t>(i) + task.salt);
    }
    return sum;
  }
};

inline void add_digests(int device, std::span<const DigestTask> tasks) {
  constexpr Index per_block = Index{block_threads} * 64;
  constexpr Index most_blocks = 128;
  AddDigests kernel{{}, 1};
  std::copy(tasks.begin(), tasks.end(), kernel.tasks);
  for (const DigestTask& task : tasks) {
    kernel.blocks_per_task = std::clamp(task.input.count / task.step / per_block, kernel.blocks_per_task, most_blocks);
  }
  launch(device, std::ssize(tasks) * kernel.blocks_per_task, kernel);
}

}  // namespace samegrad::detail::cuda
