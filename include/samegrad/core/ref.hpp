// Intrusive shared ownership: one allocation an object, and no control block to instantiate for each type.
#pragma once

#include <atomic>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "samegrad/core/small_blocks.hpp"

namespace samegrad::detail {

class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

  static void* operator new(std::size_t bytes) { return SmallBlocks::take(bytes); }
  static void operator delete(void* object, std::size_t bytes) noexcept { SmallBlocks::give_back(object, bytes); }

  bool has_one_owner() const noexcept { return owners_.load(std::memory_order_acquire) == 1; }
  void retain() const noexcept { owners_.fetch_add(1, std::memory_order_relaxed); }
  SG_DETAIL_COMPILED void release() const noexcept {
    // A sole owner cannot race with anyone, and most objects die with one.
    if (has_one_owner() || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) const_cast<Counted*>(this)->destroy();
  }

 private:
  virtual void destroy() noexcept { delete this; }

  mutable std::atomic<int> owners_{1};
};

/// Owns a `Counted`. `T` may be incomplete until it is dereferenced.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(other.object_) { other.object_ = nullptr; }
  template <class U, class = std::enable_if_t<std::is_convertible_v<U*, T*>>>
  Ref(Ref<U> other) noexcept : object_(other.object_) {  // NOLINT(google-explicit-constructor)
    other.object_ = nullptr;
  }
  // Not by value: in a template, clang 14 never destroys the parameter of `ref = {}`.
  Ref& operator=(Ref&& other) noexcept {
    Ref previous(std::move(other));
    std::swap(object_, previous.object_);
    return *this;
  }
  Ref& operator=(const Ref& other) noexcept {  // NOLINT(bugprone-unhandled-self-assignment): it copies first
    *this = Ref(other);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  /// Takes over the one count that a new object starts with.
  static Ref adopt(T* object) noexcept {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref share(T* object) noexcept {
    object->retain();
    return adopt(object);
  }

  T* get() const noexcept { return static_cast<T*>(const_cast<Counted*>(object_)); }
  T* operator->() const noexcept { return get(); }
  T& operator*() const noexcept { return *get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  template <class>
  friend class Ref;

  const Counted* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

}  // namespace samegrad::detail
