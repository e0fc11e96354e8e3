// The collective interface on MPI. A GPU's bytes are staged through the host, so MPI need not know about CUDA.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "samegrad/backend/cpu/allocator.hpp"
#include "samegrad/core/array.hpp"
#include "samegrad/parallel/mpi/channel.hpp"

namespace samegrad::detail::mpi {

class Transfers final : public Request {
 public:
  Transfers(Channel& channel, Seconds timeout) : channel_(channel), timeout_(timeout) {}

  /// An exception may drop transfers in flight. MPI must be done with the buffers before they are reused.
  ~Transfers() override {
    if (!channel_.is_stuck()) {
      try {
        if (std::all_of(requests_.begin(), requests_.end(), [](MPI_Request r) { return r == MPI_REQUEST_NULL; }))
          return;
        const Turn turn(channel_.busy);
        channel_.wait(requests_, timeout_, "finish a transfer");
        return;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the channel keeps the error for its next use
      }
    }
    for (const Ref<Storage>& buffer : buffers_) buffer->retain();
  }

  /// Calls `start(host address, bytes, request)` on parts that are small enough for MPI's 32-bit counts.
  void post(const Message& message, bool sends, bool receives, FunctionRef<int(void*, int, MPI_Request*)> start) {
    const Turn turn(channel_.busy);
    std::byte* host = message.data;
    buffers_.push_back(message.storage);
    if (!message.on->is_host && message.bytes > 0) {
      host = buffers_.emplace_back(cpu::allocate(message.bytes))->data();
      if (sends) message.on->transfer(host, host_memory, message.data, message.device, message.bytes);
      if (receives) arrivals_.emplace_back(message, host);
    }
    constexpr std::size_t most = std::size_t{1} << 30;
    for (std::size_t done = 0; done < message.bytes; done += most) {
      const auto bytes = static_cast<int>(std::min(most, message.bytes - done));
      check(start(host + done, bytes, &requests_.emplace_back(MPI_REQUEST_NULL)), "starting a transfer");
    }
  }

  void poll() override {
    const Turn turn(channel_.busy);
    is_done(requests_);
  }

  void wait() override {
    const Turn turn(channel_.busy);
    channel_.wait(requests_, timeout_, "finish a transfer");
    for (const auto& [message, host] : std::exchange(arrivals_, {})) {
      message.on->transfer(message.data, message.device, host, host_memory, message.bytes);
    }
  }

 private:
  Channel& channel_;
  Seconds timeout_;
  std::vector<MPI_Request> requests_;
  std::vector<Ref<Storage>> buffers_;
  std::vector<std::pair<Message, const std::byte*>> arrivals_;
};

class Transport final : public Communicator {
 public:
  Transport(Channel& channel, Seconds timeout) : channel_(channel), timeout_(timeout) {}

  int rank() const override { return channel_.rank; }
  int size() const override { return channel_.size; }

  std::optional<Disagreement> agree(Intent intent, const Message& sums) override {
    if (sums.bytes > 0) sums.on->transfer(intent.device_sums.data(), host_memory, sums.data, sums.device, sums.bytes);
    const Turn turn(channel_.busy);
    return channel_.agree(intent, timeout_);
  }
  std::vector<News> all_gather(const News& news) override {
    const Turn turn(channel_.busy);
    return channel_.all_gather(news, timeout_);
  }

  Ref<Request> all_reduce(const Message& values, Dtype dtype) override {
    const Ref<Transfers> transfers = make_ref<Transfers>(channel_, timeout_);
    transfers->post(values, true, true, [&](void* data, int bytes, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, data, bytes / static_cast<int>(size_of(dtype)),
                            dtype == Dtype::float32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, channel_.data, request);
    });
    return transfers;
  }

  Ref<Request> exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    const Ref<Transfers> transfers = make_ref<Transfers>(channel_, timeout_);
    for (const Message& message : receives) {
      transfers->post(message, false, true, [&](void* data, int bytes, MPI_Request* request) {
        return MPI_Irecv(data, bytes, MPI_BYTE, message.peer, 0, channel_.data, request);
      });
    }
    for (const Message& message : sends) {
      transfers->post(message, true, false, [&](void* data, int bytes, MPI_Request* request) {
        return MPI_Isend(data, bytes, MPI_BYTE, message.peer, 0, channel_.data, request);
      });
    }
    return transfers;
  }

 private:
  Channel& channel_;
  Seconds timeout_;
};

}  // namespace samegrad::detail::mpi
