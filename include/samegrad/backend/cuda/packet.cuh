// A packet is the few consecutive elements that one thread handles: 16 bytes of the widest operand, so that where they
// are adjacent and aligned they move in one instruction. Arithmetic never depends on whether they are.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "samegrad/backend/cuda/launch.cuh"
#include "samegrad/core/math.hpp"

namespace samegrad::detail::cuda {

template <class... Lists>
inline constexpr int packet_width = std::min({packet_width<Lists>...});
template <class... T>
inline constexpr int packet_width<Types<T...>> = 16 / static_cast<int>(std::max({std::size_t{2}, sizeof(T)...}));

/// `convert`, with the GPU's own instructions for the 16-bit floats. They round as `core/half.hpp` does.
template <class To, class From>
__device__ SG_DETAIL_INLINE To convert_element(From from) {
  if constexpr (std::same_as<From, f16> && std::same_as<To, float>) {
    return __half2float(bits_as<__half>(from));
  } else if constexpr (std::same_as<From, float> && std::same_as<To, f16>) {
    return bits_as<f16>(__float2half_rn(from));
  } else if constexpr (std::same_as<From, float> && std::same_as<To, bf16>) {
    return bits_as<bf16>(__float2bfloat16_rn(from));
  } else {
    return convert<To>(from);
  }
}

/// Where one operand's packet lies. With null data it reads as zeros and is not stored.
struct Run {
  void* data;
  Index offset;
  Index stride;
};

template <class T, int width>
struct alignas(sizeof(T) * width) Packet {
  T values[width];

  __device__ static bool fits(const T* first, Index stride, int count) {
    return stride == 1 && count == width && reinterpret_cast<std::uintptr_t>(first) % sizeof(Packet) == 0;
  }

  /// The first `count` elements of `run`, and then zeros.
  __device__ SG_DETAIL_INLINE static Packet load(Run run, int count) {
    Packet packet{};
    if (run.data == nullptr) return packet;
    const T* first = static_cast<const T*>(run.data) + run.offset;
    if (fits(first, run.stride, count)) return *reinterpret_cast<const Packet*>(first);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (i < count) packet.values[i] = first[i * run.stride];
    }
    return packet;
  }

  __device__ SG_DETAIL_INLINE void store(Run run, int count) const {
    if (run.data == nullptr) return;
    T* first = static_cast<T*>(run.data) + run.offset;
    if (fits(first, run.stride, count)) {
      *reinterpret_cast<Packet*>(first) = *this;
      return;
    }
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (i < count) first[i * run.stride] = values[i];
    }
  }
};

/// The packets of several operands in the compute type `C`. `at[i]` is what a functor takes or gives for element i.
template <class C, int width, class List, class = std::make_index_sequence<List::size>>
struct Values;

template <class C, int width, class... T, std::size_t... k>
struct Values<C, width, Types<T...>, std::index_sequence<k...>> {
  C at[width][sizeof...(T)];

  /// Every load is issued before any is converted, so that they wait for memory together.
  __device__ SG_DETAIL_INLINE void load(const Run* runs, int count) {
    widen(Packet<T, width>::load(runs[k], count)...);
  }

  /// Stores the operands whose bits are set in `wanted`. Those in `added` are added to what is there.
  __device__ SG_DETAIL_INLINE void store(const Run* runs, int count, std::uint64_t wanted, std::uint64_t added) const {
    (((wanted >> k & 1U) != 0 ? store_one<T, k>(runs[k], count, (added >> k & 1U) != 0) : void()), ...);
  }

 private:
  __device__ SG_DETAIL_INLINE void widen(Packet<T, width>... packets) {
#pragma unroll
    for (int i = 0; i < width; ++i) ((at[i][k] = convert_element<C>(packets.values[i])), ...);
  }

  template <class U, std::size_t operand>
  __device__ SG_DETAIL_INLINE void store_one(Run run, int count, bool adds) const {
    Packet<U, width> packet{};
    if (adds) packet = Packet<U, width>::load(run, count);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      const C value = at[i][operand];
      packet.values[i] =
          convert_element<U>(adds ? static_cast<C>(value + convert_element<C>(packet.values[i])) : value);
    }
    packet.store(run, count);
  }
};

}  // namespace samegrad::detail::cuda
