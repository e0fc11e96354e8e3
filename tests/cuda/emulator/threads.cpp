// Runs a grid a block at a time. A thread keeps a fiber only while it waits at a barrier.
#include <ucontext.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "machine.hpp"

namespace test::emulator {
namespace {

constexpr unsigned warp_size = 32;
constexpr std::size_t stack_bytes = std::size_t{64} << 10;
constexpr std::size_t most_shared_bytes = 32;

struct Fiber {
  ucontext_t context{};
  std::vector<std::byte> stack = std::vector<std::byte>(stack_bytes);
};

struct Warp {
  std::vector<Fiber*> waiting;
  std::array<std::byte, warp_size * most_shared_bytes> passed{};
  std::array<std::byte, warp_size * most_shared_bytes> shared{};
};

class Scheduler {
 public:
  static Scheduler& instance() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

  void run(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
    thread_ = &thread;
    threads_ = threads;
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx = {reversed_ ? blocks - 1 - block : block, 0, 0};
      started_ = ended_ = 0;
      switch_from(host_);
      require(ended_ == threads, "some threads wait at a barrier that the others never reach");
    }
  }

  void block_barrier() { arrive(waiting_, threads_); }

  const std::byte* share(const void* value, std::size_t bytes) {
    require(bytes <= most_shared_bytes, "a value is too large for the emulator's shuffle");
    Warp& warp = warps_[threadIdx.x / warp_size];
    std::memcpy(&warp.passed[threadIdx.x % warp_size * bytes], value, bytes);
    if (warp.waiting.size() + 1 == warp_size) warp.shared = warp.passed;
    arrive(warp.waiting, warp_size);
    return warp.shared.data();
  }

 private:
  [[noreturn]] static void work() {
    for (Scheduler& s = instance();;) {
      for (; s.ready_.empty() && s.started_ < s.threads_; ++s.ended_) {
        const unsigned next = s.started_++;
        threadIdx = {s.reversed_ ? s.threads_ - 1 - next : next, 0, 0};
        (*s.thread_)();
      }
      Fiber* self = s.current_;
      s.idle_.push_back(self);
      s.switch_from(self->context);
    }
  }

  void arrive(std::vector<Fiber*>& waiting, unsigned count) {
    const uint3 thread = threadIdx;
    Fiber* self = current_;
    waiting.push_back(self);
    if (waiting.size() == count) {
      ready_.insert(ready_.end(), waiting.rbegin(), waiting.rend());
      waiting.clear();
    }
    switch_from(self->context);
    threadIdx = thread;
  }

  /// Goes to a thread that a barrier has let go, or else starts another, or else returns to the host.
  void switch_from(ucontext_t& from) {
    if (ready_.empty() && started_ == threads_) {
      swapcontext(&from, &host_);
      return;
    }
    if (ready_.empty() && idle_.empty()) add_fiber();
    std::vector<Fiber*>& source = ready_.empty() ? idle_ : ready_;
    current_ = source.back();
    source.pop_back();
    if (&current_->context != &from) swapcontext(&from, &current_->context);
  }

  void add_fiber() {
    Fiber& fiber = *fibers_.emplace_back(std::make_unique<Fiber>());
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, stack_bytes};
    makecontext(&fiber.context, work, 0);
    idle_.push_back(&fiber);
  }

  const bool reversed_ = std::getenv("SG_EMULATOR_REVERSED") != nullptr;
  const std::function<void()>* thread_ = nullptr;
  unsigned threads_ = 0;
  unsigned started_ = 0;
  unsigned ended_ = 0;
  ucontext_t host_{};
  Fiber* current_ = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  std::vector<Fiber*> ready_;
  std::vector<Fiber*> waiting_;
  std::array<Warp, 32> warps_;
};

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  Scheduler::instance().run(blocks, threads, thread);
}

const std::byte* share_in_warp(const void* value, std::size_t bytes) {
  return Scheduler::instance().share(value, bytes);
}

}  // namespace test::emulator

void __syncthreads() { test::emulator::Scheduler::instance().block_barrier(); }
