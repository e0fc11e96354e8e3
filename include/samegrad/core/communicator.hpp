// The collective interface: all that split tensors need from a transport between processes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "samegrad/core/shape.hpp"
#include "samegrad/core/storage.hpp"

namespace samegrad::detail {

/// FNV-1a, over text and numbers.
class Fingerprint {
 public:
  Fingerprint& add(std::uint64_t number) {
    for (int shift = 0; shift < 64; shift += 8) value_ = (value_ ^ ((number >> shift) & 0xffU)) * 0x100000001b3U;
    return *this;
  }
  Fingerprint& add(std::string_view characters) {
    for (const char c : characters) value_ = (value_ ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
    return *this;
  }
  Fingerprint& add(const Shape& shape) {
    for (const Index extent : shape) add(static_cast<std::uint64_t>(extent));
    return add(shape.size());
  }
  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0xcbf29ce484222325U;
};

struct DeviceKind;

/// Bytes on this rank's device, to or from `peer`. Holding the storage keeps it alive while the transport uses it.
struct Message {
  Ref<Storage> storage;
  std::byte* data;
  std::size_t bytes;
  int peer;
  const DeviceKind* on = nullptr;  // with `device`, for a transport that must stage them through the host
  int device = 0;
};

/// A collective in flight. Both calls throw on a failure or a timeout.
class Request : public Counted {
 public:
  /// Lets the transport make progress, without blocking.
  virtual void poll() = 0;
  /// Orders all later work on this rank's device after the collective.
  virtual void wait() = 0;
};

/// Every rank makes the same calls in the same order. None may hang: each ends, or throws within the timeout.
class Communicator : public Counted {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Throws, on every rank, unless all pass the same `signature`. `step` says what this rank is about to do. Precedes
  /// each of the other calls. A transport that must not stall the host may report the failure from a later call.
  virtual void agree(std::string_view step, std::uint64_t signature) = 0;

  /// Every rank's `value`. Blocks.
  virtual std::vector<Index> all_gather(Index value) = 0;

  /// Sums floats or doubles over the ranks, in place, in an order of the transport's choosing. `peer` is not used.
  virtual Ref<Request> all_reduce(const Message& values, Dtype dtype) = 0;

  /// Sends and receives at once. The messages between two ranks are matched in order, and none is empty.
  virtual Ref<Request> exchange(std::span<const Message> sends, std::span<const Message> receives) = 0;

  /// Notes an operation that needed no communication, so that the next `meet` notices a rank that ran another.
  void trace(std::uint64_t operation) { history_ += operation; }

  /// `agree` on a step, its details and all that was traced since the last.
  void meet(std::string_view step, Fingerprint details) {
    agree(step, details.add(step).add(std::exchange(history_, 0)).value());
  }

 private:
  std::uint64_t history_ = 0;
};

}  // namespace samegrad::detail
