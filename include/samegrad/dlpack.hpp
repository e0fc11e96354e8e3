// Passes tensors to and from other frameworks without a copy. Needs the DLPack header, version 0.6 or newer.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "samegrad/samegrad.hpp"

namespace samegrad {
namespace detail {

constexpr DLDataType dlpack_type(Dtype dtype) {
  constexpr int boolean = 6;  // kDLBool, which the header names only from version 0.8
  const int code = dtype == Dtype::boolean    ? boolean
                   : dtype == Dtype::bfloat16 ? int{kDLBfloat}
                   : dtype == Dtype::uint8    ? int{kDLUInt}
                   : is_floating(dtype)       ? int{kDLFloat}
                                              : int{kDLInt};
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// Keeps alive all that an exported tensor points to.
struct DlpackExport {
  Array array;
  DLManagedTensor managed{};

  explicit DlpackExport(Array exported) : array(std::move(exported)) {}
  static void release(DLManagedTensor* self) { delete static_cast<DlpackExport*>(self->manager_ctx); }
};

inline DLManagedTensor* export_dlpack(const AnyTensor& x) {
  const Array& array = array_of(x);
  if (variable_of(x).requires_grad())
    fail("to_dlpack", "the tensor requires a gradient, which cannot follow it; detach it");
  if (!array.is_whole()) fail("to_dlpack", "the tensor is split over devices; gather it");
  if (array.storage->read_only) fail("to_dlpack", "the tensor is a copy that stands in for a view; clone it");
  const DeviceKind& on = *array.kind->on;
  if (!on.is_host && array.numel() > 0) {
    std::byte first{};  // the receiver has its own stream, and reading this waits for ours
    on.transfer(&first, host_memory, array.data(), array.device, 1);
  }
  auto* const owner = new DlpackExport(array);
  DLTensor& out = owner->managed.dl_tensor;
  out.data = array.data();
  out.device.device_type = on.is_host ? kDLCPU : kDLCUDA;
  out.device.device_id = on.is_host ? 0 : array.device;
  out.ndim = array.rank();
  out.dtype = dlpack_type(array.kind->dtype);
  out.shape = owner->array.shape.begin();
  out.strides = owner->array.strides.begin();
  owner->managed.manager_ctx = owner;
  owner->managed.deleter = &DlpackExport::release;
  array.storage->exposed = true;
  return &owner->managed;
}

template <class D>
class DlpackStorage final : public Storage {
 public:
  DlpackStorage(std::byte* first, DLManagedTensor* managed) : Storage(first), managed_(managed) { exposed = true; }
  ~DlpackStorage() override {
    if constexpr (!Runtime<D>::is_host) {
      try {
        Runtime<D>::drain(managed_->dl_tensor.device.device_id);  // queued kernels may still use the memory
      } catch (const Error&) {  // the GPU is absent or has shut down, so there are none
      }
    }
    if (managed_->deleter != nullptr) managed_->deleter(managed_);
  }

 private:
  DLManagedTensor* managed_;
};

template <class D>
Array import_dlpack(DLManagedTensor* managed, const Kind* kind) {
  constexpr const char* op = "from_dlpack";
  if (managed == nullptr) fail(op, "the pointer is null");
  const DLTensor& source = managed->dl_tensor;
  const DLDeviceType type = source.device.device_type;
  if (Runtime<D>::is_host ? type != kDLCPU && type != kDLCUDAHost : type != kDLCUDA) {
    fail(op, "the tensor must be in ", Runtime<D>::is_host ? "host" : "CUDA", " memory, and has the device type ",
         static_cast<int>(type));
  }
  const D device = Runtime<D>::is_host ? D{} : D(source.device.device_id);
  const DLDataType wanted = dlpack_type(kind->dtype);
  if (source.dtype.code != wanted.code || source.dtype.bits != wanted.bits || source.dtype.lanes != 1) {
    fail(op, kind->dtype, " has (code, bits, lanes) = (", wanted.code, ", ", wanted.bits, ", 1), and the tensor has (",
         source.dtype.code, ", ", source.dtype.bits, ", ", source.dtype.lanes, ")");
  }
  if (source.ndim < 0 || source.ndim > max_rank)
    fail(op, "a tensor has 0 to ", max_rank, " dimensions, got ", source.ndim);

  Shape shape;
  for (int d = 0; d < source.ndim; ++d) shape.push_back(source.shape[d]);
  check_shape(op, shape);
  Shape strides = dense_strides(shape, row_major(shape.rank()));
  for (int d = 0; d < source.ndim && source.strides != nullptr && shape.numel() > 0; ++d) {
    if (shape[d] > 1) strides[d] = source.strides[d];
    if (strides[d] < 0)
      fail(op, "strides cannot be negative, got ", strides[d], " in dimension ", d, "; copy the tensor first");
  }
  std::byte* const first = static_cast<std::byte*>(source.data) + source.byte_offset;
  if (shape.numel() > 0 && (first == nullptr || reinterpret_cast<std::uintptr_t>(first) % size_of(kind->dtype) != 0)) {
    fail(op, "the data is null, or not aligned to ", kind->item, " bytes");
  }
  const Form form{kind, device.index(), unsplit, shape, strides, {}};
  return Array(form, make_ref<DlpackStorage<D>>(first, managed));
}

}  // namespace detail

/// Shares the tensor's memory until the receiver calls the result's `deleter`, which it must do once. Throws for a
/// tensor that is split or requires a gradient. Autograd cannot see the receiver's writes. On a GPU it waits for the
/// queued work.
template <TensorLike X>
[[nodiscard]] DLManagedTensor* to_dlpack(const X& tensor) {
  return detail::export_dlpack(detail::evaluated(tensor));
}

/// A tensor on the same memory, whose last view calls the `deleter`. Throws unless that memory is a `D`'s and holds `T`
/// with no negative stride; the caller then still owns `managed`. On a GPU, the sender's work on it must be finished.
template <Element T, Device D = Cpu>
Tensor<T, D> from_dlpack(DLManagedTensor* managed) {
  return detail::wrap<T, D>(detail::import_dlpack<D>(managed, detail::kind_of<T, D>));
}

}  // namespace samegrad
