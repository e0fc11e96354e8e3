// Copies between the host and GPUs. Only those to the host wait.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <vector>

#include "samegrad/backend/cuda/memory.cuh"
#include "samegrad/backend/cuda/monitors.cuh"

namespace samegrad::detail::cuda {

/// A ring of pinned memory. The runtime may wait for the stream before it copies from any other kind.
class SG_DETAIL_SHARED Uploader {
 public:
  static constexpr std::size_t segments = 16;
  static constexpr std::size_t segment_bytes = std::size_t{8} << 20;

  explicit Uploader(int device) : device_(device) {
    while (ring_.size() < segments) ring_.push_back({{}, Event(device)});
  }

  /// Waits only when the whole ring is still on its way.
  void send(std::byte* to, const std::byte* from, std::size_t bytes) {
    const StreamGuard guard(device_);
    const std::lock_guard lock(mutex_);
    for (std::size_t done = 0; done < bytes;) {
      if (used_ == segment_bytes) advance(guard.stream());
      Segment& segment = ring_[current_];
      if (!segment.memory) segment.memory = allocate_pinned<std::byte>(device_, segment_bytes);
      const std::size_t length = std::min(bytes - done, segment_bytes - used_);
      std::memcpy(&segment.memory[used_], from + done, length);
      check(cudaMemcpyAsync(to + done, &segment.memory[used_], length, cudaMemcpyHostToDevice, guard.stream()),
            "cudaMemcpyAsync");
      used_ += (length + 255) / 256 * 256;
      done += length;
    }
  }

 private:
  struct Segment {
    Pinned<std::byte> memory;
    Event sent;
  };

  void advance(cudaStream_t stream) {
    ring_[current_].sent.record(stream);
    ring_[(current_ + 1) % segments].sent.wait();
    current_ = (current_ + 1) % segments;
    used_ = 0;
  }

  int device_;
  std::mutex mutex_;
  std::vector<Segment> ring_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

inline void upload(void* to, int device, const void* from, std::size_t bytes) {
  on_device<Uploader>(device).send(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
}

inline void download(void* to, const void* from, int device, std::size_t bytes) {
  // Other threads' calls can be held up behind a copy to ordinary memory, so the long wait comes first.
  synchronize(device);
  const StreamGuard guard(device);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, guard.stream()), "cudaMemcpyAsync");
  stream_of(device).wait();
}

inline void copy_within(int device, void* to, const void* from, std::size_t bytes) {
  const StreamGuard guard(device);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, guard.stream()), "cudaMemcpyAsync");
}

/// In order with both GPUs' streams, so either side may free or reuse its memory at once.
inline void copy_across(void* to, int to_device, const void* from, int from_device, std::size_t bytes) {
  const Stream& target = stream_of(to_device);
  on_device<Pool>(from_device).open_to(to_device);
  on_device<Pool>(to_device).open_to(from_device);
  const Stream& source = stream_of(from_device);
  const StreamGuard guard(from_device);
  source.follow(target);
  check(cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, source.get()), "cudaMemcpyPeerAsync");
  target.follow(source);
}

}  // namespace samegrad::detail::cuda
