// Puts the values of whole arrays in a rank's ledger. Across processes they must be the same on every rank.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "samegrad/tensor/array/arrays.hpp"

namespace samegrad::detail {

/// Of a dense array in host memory. A weight is read once after each write, however often it is used.
inline std::uint32_t host_digest(const Array& a) {
  const DigestInput input(a.data(), a.numel(), a.kind->dtype);
  constexpr std::size_t worth_keeping = 4096;
  if (a.bytes() < worth_keeping || is_exposed(a)) return digest_of(input);
  Storage::KnownDigest& known = a.storage->digest;
  const auto begin = static_cast<std::size_t>(a.offset * a.kind->item);
  if (known.begin != begin || known.bytes != a.bytes() || known.version != a.storage->version()) {
    known = {begin, a.bytes(), a.storage->version(), digest_of(input)};
  }
  return known.value;
}

/// Collects arrays on a GPU, so that one kernel takes many.
class DigestQueue final : public DeviceDigests {
 public:
  DigestQueue(const DeviceKind& on, int device) : on_(on), device_(device), sums_(on.allocate(device, bytes)) {
    on.zero(device, sums_->data(), bytes);
  }

  /// Unless `thorough`, reads only a sample of a large array, which `round` moves along.
  void add(Aspect aspect, const Array& a, bool thorough, std::uint64_t round) {
    constexpr Index sample = 16384;
    const Index step = thorough ? 1 : ceil_div(a.numel(), sample);
    const auto index = static_cast<std::size_t>(aspect);
    tasks_.push_back({{a.data(), a.numel(), a.kind->dtype},
                      static_cast<Index>(round % static_cast<std::uint64_t>(step)),
                      step,
                      static_cast<std::uint32_t>(Fingerprint().add(a.shape).value()),
                      reinterpret_cast<std::uint32_t*>(sums_->data()) + index});
    held_.push_back(a.storage);
    if (tasks_.size() == most_digest_tasks) launch();
  }

  Message finish() override {
    launch();
    return {sums_, sums_->data(), bytes, 0, &on_, device_};
  }

  int device() const { return device_; }

 private:
  static constexpr std::size_t bytes = sizeof(Intent::device_sums);

  void launch() {
    if (!tasks_.empty()) on_.add_digests(device_, tasks_);
    tasks_.clear();
    held_.clear();
  }

  const DeviceKind& on_;
  int device_;
  Ref<Storage> sums_;
  std::vector<DigestTask> tasks_;
  std::vector<Ref<Storage>> held_;
};

SG_DETAIL_COMPILED void note_values(Communicator& communicator, Aspect aspect, const char* name, const Array& a,
                                    bool thorough) {
  if (a.numel() == 0 || !communicator.is_checked) return;
  Array distinct = a;
  for (int d = 0; d < a.rank(); ++d) distinct.shape[d] = a.strides[d] == 0 ? 1 : a.shape[d];
  distinct = dense(distinct, distinct.order());
  if (a.kind->on->is_host) {
    return communicator.ledger.note(aspect, name, a.shape, Fingerprint().add(std::uint64_t{host_digest(distinct)}));
  }
  if (!communicator.device_digests) communicator.device_digests = make_ref<DigestQueue>(*a.kind->on, a.device);
  auto& queue = static_cast<DigestQueue&>(*communicator.device_digests);
  if (queue.device() != a.device) distinct = copy_to(distinct, a.kind, queue.device());
  queue.add(aspect, distinct, thorough, communicator.meetings);
}

/// Has the ranks compare which samples a loader gave them, if it made the rows of the split array `a`.
inline void note_samples(Communicator& communicator, const char* op, const Form& a) {
  const Ref<LoadedBatch>& batch = a.partition->batch;
  if (!batch) return;
  communicator.ledger.note(Aspect::samples, op, a.shape, Fingerprint().add(batch->samples));
  if (batch->seed != 0) communicator.ledger.note(Aspect::sample_seeds, op, {}, Fingerprint().add(batch->seed));
}

}  // namespace samegrad::detail
