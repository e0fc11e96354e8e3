// Memory and scheduling for `Cpu` devices. Every back end's `Runtime` has these members.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/backend/cpu/copy.hpp"
#include "samegrad/backend/cpu/threads.hpp"
#include "samegrad/core/backend.hpp"
#include "samegrad/core/digest.hpp"

namespace samegrad::detail {

template <>
struct Runtime<Cpu> {
  static constexpr int id = CpuTag::kind;
  /// Whether the host may dereference this kind of device's pointers.
  static constexpr bool is_host = true;

  /// Uninitialised memory. Throws for a device that does not exist.
  static Ref<Storage> allocate(int /*device*/, std::size_t bytes) { return cpu::allocate(bytes); }

  static void zero(int /*device*/, void* data, std::size_t bytes) {
    constexpr Index page = 4096;
    const auto size = static_cast<Index>(bytes);
    cpu::parallel_for(ceil_div(size, page), 64, [&](Index begin, Index end) {
      const auto length = static_cast<std::size_t>(std::min(end * page, size) - begin * page);
      std::memset(static_cast<std::byte*>(data) + begin * page, 0, length);
    });
  }

  /// Copies bytes between devices of this kind, or from or to `host_memory`. Host memory is done with on return.
  static void transfer(void* to, int /*to_device*/, const void* from, int /*from_device*/, std::size_t bytes) {
    cpu::copy(1, {bytes}, {to, {1}}, {const_cast<void*>(from), {1}});
  }

  /// Copies elements of `item` bytes between two layouts on one device.
  static void copy(int /*device*/, Index item, const Shape& shape, const Strided& to, const Strided& from) {
    cpu::copy(item, shape, to, from);
  }

  /// Calls `body` once for each of `count` shards, which touch `elements` in all.
  static void run_shards(Index count, Index elements, FunctionRef<void(Index)> body) {
    // Shards take a thread each when that keeps all threads busy. Otherwise they take turns, each with all threads.
    const Index threads = cpu::available_threads();
    const bool side_by_side = elements >= cpu::elementwise_grain && 8 * count >= 7 * round_up(count, threads);
    cpu::parallel_for(count, side_by_side ? 1 : count, [&](Index shard, Index end) {
      for (; shard < end; ++shard) body(shard);
    });
  }

  /// A word that kernels on any device of this kind may read, or null if `check_bounds` throws at once. It is not zero
  /// from when a bad value is found until that is thrown, and kernels that change lasting state must then do nothing.
  /// It lies in host memory, so only a few threads should read it.
  static const volatile int* fault_flag() { return nullptr; }
  /// Waits for the `check_bounds` that are still queued, and throws what they found.
  static void finish_checks() {}

  /// Queues `DigestTask`s. The host needs none, since it reads its values at once.
  static constexpr void (*add_digests)(int device, std::span<const DigestTask> tasks) = nullptr;

  static MemoryStats memory_stats(int /*device*/) { return cpu::Pool::instance().stats(); }
  static void empty_cache(int /*device*/) { cpu::Pool::instance().empty_cache(); }
  static void set_cache_limit(int /*device*/, std::size_t bytes) { cpu::Pool::instance().set_cache_limit(bytes); }
};

}  // namespace samegrad::detail
