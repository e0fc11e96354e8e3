// Devices: the kind is a type, and the index a value.
#pragma once

#include <concepts>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/core/error.hpp"
#include "samegrad/core/shape.hpp"

namespace samegrad {
namespace detail {

inline constexpr int max_devices = 1024;

/// The calling thread's current index for each kind of device.
SG_DETAIL_SHARED inline int& current_device(int kind) {
  thread_local int indices[2] = {};
  return indices[kind];
}

template <class Tag>
class Device {
 public:
  static constexpr const char* name = Tag::name;

  /// The calling thread's current device: 0, unless an `OnDevice` says otherwise.
  Device() : index_(current()) {}
  template <Integer I>
  explicit Device(I index) : index_(static_cast<int>(index)) {
    if (std::cmp_less(index, 0) || std::cmp_greater_equal(index, max_devices)) {
      fail(name, "a device index must be from 0 to ", max_devices - 1, ", got ", index);
    }
  }

  int index() const { return index_; }
  bool operator==(const Device&) const = default;
  friend std::string to_string(Device device) { return text(name, ":", device.index_); }
  friend std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

 private:
  template <class>
  friend struct CurrentDevice;

  static int& current() { return current_device(Tag::kind); }

  int index_;
};

template <class D>
struct CurrentDevice {
  static int& index() { return D::current(); }
};

struct CpuTag {
  static constexpr const char* name = "cpu";
  static constexpr int kind = 0;
};
struct CudaTag {
  static constexpr const char* name = "cuda";
  static constexpr int kind = 1;
};

}  // namespace detail

/// The host. `Cpu{0}` and `Cpu{1}` share the cores, but tensors on them do not mix, just as on two GPUs.
struct Cpu : detail::Device<detail::CpuTag> {
  Cpu() = default;
  template <detail::Integer I>
  explicit Cpu(I index) : Device(index) {}
};

/// An NVIDIA GPU. Computing on it needs `samegrad/cuda.cuh`.
struct Cuda : detail::Device<detail::CudaTag> {
  Cuda() = default;
  template <detail::Integer I>
  explicit Cuda(I index) : Device(index) {}
};

template <class D>
concept Device = std::same_as<D, Cpu> || std::same_as<D, Cuda>;

/// Makes `device` the one that `D{}` means on this thread, until the end of the scope.
template <Device D>
class [[nodiscard]] OnDevice {
 public:
  explicit OnDevice(D device) : previous_(std::exchange(detail::CurrentDevice<D>::index(), device.index())) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { detail::CurrentDevice<D>::index() = previous_; }

 private:
  int previous_;
};

/// Devices 0 to `count` - 1.
template <Device D>
std::vector<D> devices(std::int64_t count) {
  if (count < 1 || count > detail::max_devices) {
    detail::fail("devices", "the count must be from 1 to ", detail::max_devices, ", got ", count);
  }
  std::vector<D> out;
  out.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) out.emplace_back(i);
  return out;
}

}  // namespace samegrad
