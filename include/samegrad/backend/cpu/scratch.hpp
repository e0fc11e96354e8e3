// Kernels' temporary memory on the CPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "samegrad/backend/cpu/allocator.hpp"

namespace samegrad::detail::cpu {

/// Each thread's stack of workspaces. They stay in its own cache, and threads that start together share no lock.
class Arena {
 public:
  /// Null if there is no room.
  SG_DETAIL_COMPILED static std::byte* push(std::size_t bytes) {
    State& state = own();
    if (!state.opened) open();
    if (bytes >= static_cast<std::size_t>(state.end - state.top)) return nullptr;
    ASAN_UNPOISON_MEMORY_REGION(state.top, bytes);
    // An odd number of cache lines, so that workspaces start in different sets.
    const std::size_t size = ((bytes / alignment + 1) | 1) * alignment;
    return std::exchange(state.top, state.top + std::min(size, static_cast<std::size_t>(state.end - state.top)));
  }

  static void pop(std::byte* data) noexcept {
    ASAN_POISON_MEMORY_REGION(data, static_cast<std::size_t>(own().top - data));
    own().top = data;
  }

 private:
  /// Has no destructor, so that a kernel that runs after the `Keeper`'s finds no room.
  struct State {
    std::byte* top;
    std::byte* end;
    bool opened;
  };

  struct Keeper {
    std::byte* memory = huge_pages(huge_page, huge_page);

    ~Keeper() {
      own().top = own().end = nullptr;
      std::free(memory);
    }
  };

  static State& own() {
    thread_local State state{};
    return state;
  }

  SG_DETAIL_COMPILED static void open() {
    thread_local const Keeper keeper;
    own() = {keeper.memory, keeper.memory + huge_page, true};
  }
};

/// A kernel's uninitialised workspace. It is a local, or part of one: a thread's workspaces end in reverse order.
template <class T>
class Scratch {
 public:
  SG_DETAIL_OUTLINE explicit Scratch(Index count) : data_(Arena::push(static_cast<std::size_t>(count) * sizeof(T))) {
    if (data_ != nullptr) return;
    large_ = allocate(static_cast<std::size_t>(count) * sizeof(T));
    data_ = large_->data();
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  SG_DETAIL_OUTLINE ~Scratch() {
    if (!large_) Arena::pop(data_);
  }

  T* data() const { return reinterpret_cast<T*>(data_); }
  T& operator[](Index i) const { return data()[i]; }

 private:
  std::byte* data_;
  Ref<Storage> large_;
};

}  // namespace samegrad::detail::cpu
