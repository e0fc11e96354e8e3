// Scalars that live beside the tensors they steer, so that a step never waits for the device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "samegrad/core/array.hpp"

namespace samegrad::detail {

/// A shared handle on an `X` in a device's memory, or on nothing.
template <class X>
class DeviceValue {
 public:
  DeviceValue() = default;
  /// Uninitialised. `bytes` leaves room for more after the first `X`.
  DeviceValue(const DeviceKind& kind, int device, std::size_t bytes = sizeof(X))
      : kind_(&kind), device_(device), storage_(kind.allocate(device, bytes)) {}

  explicit operator bool() const { return kind_ != nullptr; }
  const DeviceKind& kind() const { return *kind_; }
  int device() const { return device_; }
  const Ref<Storage>& storage() const { return storage_; }
  /// For kernels only; null if there is no value.
  X* get() const { return storage_ ? reinterpret_cast<X*>(storage_->data()) : nullptr; }

  void write(const X& value) const { kind_->transfer(get(), device_, &value, host_memory, sizeof(X)); }
  /// Waits for the device.
  X read() const {
    X value;
    kind_->transfer(&value, host_memory, get(), device_, sizeof(X));
    return value;
  }

  /// This, or a copy if it lies on another device.
  DeviceValue on(int device) const {
    if (kind_ == nullptr || device == device_) return *this;
    DeviceValue copy(*kind_, device);
    kind_->transfer(copy.get(), device, get(), device_, sizeof(X));
    return copy;
  }

 private:
  const DeviceKind* kind_ = nullptr;
  int device_ = 0;
  Ref<Storage> storage_;
};

}  // namespace samegrad::detail
