// Passes tensors to and from other frameworks without a copy. Needs the DLPack header, version 0.6 or newer.
#pragma once

#include <dlpack/dlpack.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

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

/// Lets a graph that saved the tensor before it was exported see whether the receiver has written to it.
class DlpackLoan final : public Loan {
 public:
  DlpackLoan(const Array& lent, Ref<Loan> earlier)
      : on_(*lent.kind->on),
        device_(lent.device),
        input_(lent.data(), footprint(lent.shape, lent.strides), lent.kind->dtype),
        earlier_(std::move(earlier)),
        digest_(read()) {}

  bool take_change() override {
    const std::uint32_t now = read();
    const bool changed = digest_.exchange(now) != now;
    return (earlier_ && earlier_->take_change()) || changed;
  }

  /// Whether `lent` lies inside what this or an earlier loan watches.
  bool covers(const Array& lent) const {
    const auto* first = static_cast<const std::byte*>(input_.data);
    const bool inside = first <= lent.data() && lent.data() + footprint(lent.shape, lent.strides) * input_.item <=
                                                    first + input_.count * input_.item;
    return inside || (earlier_ && static_cast<const DlpackLoan&>(*earlier_).covers(lent));
  }

 private:
  std::uint32_t read() const {
    if (on_.is_host) return digest_of(input_);
    std::vector<std::byte> copy(static_cast<std::size_t>(input_.count * input_.item));
    on_.transfer(copy.data(), host_memory, input_.data, device_, copy.size());
    DigestInput on_host = input_;
    on_host.data = copy.data();
    return digest_of(on_host);
  }

  const DeviceKind& on_;
  int device_;
  DigestInput input_;
  Ref<Loan> earlier_;
  std::atomic<std::uint32_t> digest_;
};

inline DLManagedTensor* export_dlpack(const AnyTensor& x) {
  const Array& array = array_of(x);
  if (variable_of(x).requires_grad())
    fail("to_dlpack", "the tensor requires a gradient, which cannot follow it; detach it");
  if (!array.is_whole()) fail("to_dlpack", "the tensor is split over devices; gather it");
  if (stands_in(array)) fail("to_dlpack", "the tensor is a copy that stands in for a view; clone it");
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
  Storage& storage = *array.storage;
  if (storage.is_saved && !(storage.loan && static_cast<const DlpackLoan&>(*storage.loan).covers(array))) {
    storage.loan = make_ref<DlpackLoan>(array, storage.loan);
  }
  storage.exposed = true;
  storage.provenance = {};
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
/// tensor that is split or requires a gradient. On a GPU it waits for the queued work.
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
