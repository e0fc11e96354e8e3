// The threads that help one caller with its tasks. OpenMP's team ends each loop at a barrier, which waits for a thread
// that the system is not running, and so takes milliseconds when cores are short. Here the caller takes back any task
// that its helper has not begun.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <system_error>
#include <thread>
#include <vector>

#include "samegrad/core/config.hpp"
#include "samegrad/core/dtype.hpp"
#include "samegrad/core/function_ref.hpp"

namespace samegrad::detail::cpu {

/// Set by a thread that must not start a team, such as a data loader's worker, or one that is in a task.
SG_DETAIL_SHARED inline thread_local bool works_alone = false;

class Helpers {
 public:
  /// `task` does not throw. Each number goes to the same thread each time, if that is ready, whose cache has its data.
  static void run(Index tasks, FunctionRef<void(Index)> task) {
    works_alone = true;
    if (has_ended()) {
      for (Index i = 0; i < tasks; ++i) task(i);
    } else {
      thread_local Helpers own;
      own.share(static_cast<std::size_t>(tasks - 1), task);
    }
    works_alone = false;
  }

  Helpers() = default;
  Helpers(const Helpers&) = delete;
  Helpers& operator=(const Helpers&) = delete;
  ~Helpers() {
    has_ended() = true;
    for (Helper* helper : helpers_) {
      if (helper->process != getpid()) continue;  // a forked child has none of the threads
      set(helper->state, dismissed);
      if (helper->thread.joinable()) helper->thread.join();
      delete helper;
    }
  }

 private:
  enum : int { idle, offered, working, dismissed };

  struct alignas(64) Helper {
    std::atomic<int> state = idle;
    const FunctionRef<void(Index)>* task = nullptr;
    Index number = 0;
    pid_t process = getpid();
    std::thread thread;

    void attempt() {
      int expected = offered;
      if (!state.compare_exchange_strong(expected, working)) return;
      (*task)(number);
      expected = working;  // unless the caller has dismissed it meanwhile, by calling `exit`
      if (state.compare_exchange_strong(expected, idle)) state.notify_all();
    }

    void serve() {
      works_alone = true;
      for (int seen = idle; seen != dismissed; seen = next_after(state, seen)) {
        if (seen != offered) continue;
        attempt();
        seen = idle;
      }
    }
  };

  /// A kernel may run in a destructor that follows this one's.
  static bool& has_ended() {
    thread_local bool ended = false;
    return ended;
  }

  static void set(std::atomic<int>& state, int value) {
    state = value;
    state.notify_all();
  }

  /// Spins, since the next loop is often microseconds away; then offers its core to others as it waits; then sleeps.
  SG_DETAIL_OUTLINE static int next_after(const std::atomic<int>& state, int old) {
    const auto start = std::chrono::steady_clock::now();
    while (state == old) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > std::chrono::milliseconds(2)) {
        state.wait(old);
      } else if (waited > std::chrono::microseconds(50)) {
        std::this_thread::yield();
      }
#ifdef __x86_64__
      for (int i = 0; i < 4; ++i) asm volatile("pause");
#endif
    }
    return state;
  }

  SG_DETAIL_OUTLINE void hire() {
    Helper* helper = helpers_.emplace_back(new Helper);
    helper->number = std::ssize(helpers_);
    try {
      helper->thread = std::thread(&Helper::serve, helper);
    } catch (const std::system_error&) {  // its tasks will all be taken back
    }
  }

  void share(std::size_t count, FunctionRef<void(Index)> task) {
    while (helpers_.size() < count) hire();
    for (std::size_t i = 0; i < count; ++i) {
      helpers_[i]->task = &task;
      set(helpers_[i]->state, offered);
    }
    task(0);
    for (std::size_t i = 0; i < count; ++i) helpers_[i]->attempt();
    for (std::size_t i = 0; i < count; ++i) next_after(helpers_[i]->state, working);
  }

  std::vector<Helper*> helpers_;
};

}  // namespace samegrad::detail::cpu
