// Counter-based random bits: a function of the seed, the number of the call, and the element's logical index.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "samegrad/core/config.hpp"
#include "samegrad/core/ref.hpp"

namespace samegrad {
namespace detail {

/// Names the bits of one call that draws random numbers.
struct RandomKey {
  std::uint64_t seed;
  std::uint64_t call;

  bool operator==(const RandomKey&) const = default;
};

struct RandomBlock {
  std::uint32_t words[4];

  /// Words 2i and 2i + 1 as one number.
  SG_HOST_DEVICE std::uint64_t wide(int i) const { return std::uint64_t{words[2 * i + 1]} << 32 | words[2 * i]; }
};

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), keyed by the seed, on the counter (block, call).
SG_HOST_DEVICE SG_DETAIL_INLINE RandomBlock philox(RandomKey key, std::uint64_t block) {
  using Word = std::uint32_t;
  RandomBlock c{{Word(block), Word(block >> 32), Word(key.call), Word(key.call >> 32)}};
  Word k0 = Word(key.seed);
  Word k1 = Word(key.seed >> 32);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{0xD2511F53U} * c.words[0];
    const std::uint64_t b = std::uint64_t{0xCD9E8D57U} * c.words[2];
    c = {{Word(b >> 32) ^ c.words[1] ^ k0, Word(b), Word(a >> 32) ^ c.words[3] ^ k1, Word(a)}};
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return c;
}

/// In [0, 1).
SG_HOST_DEVICE inline double unit_interval(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

class Generator : public Counted {
 public:
  explicit Generator(RandomKey next) : seed_(next.seed), calls_(next.call) {}

  /// The key of the next call, which `take` also uses up.
  RandomKey peek() const { return {seed_, calls_.load()}; }
  RandomKey take() { return {seed_, calls_.fetch_add(1)}; }

  /// The generator that this thread last started, or else the last that any thread did.
  SG_DETAIL_COMPILED static Ref<Generator> current() {
    if (own()) return own();
    const std::lock_guard lock(mutex());
    return shared();
  }

  static void start(RandomKey next) {
    own() = make_ref<Generator>(next);
    const std::lock_guard lock(mutex());
    shared() = own();
  }

  /// Gives this thread a sequence of its own until the end of the scope.
  class Scope {
   public:
    explicit Scope(RandomKey next) : previous_(std::exchange(own(), make_ref<Generator>(next))) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { own() = previous_; }

   private:
    Ref<Generator> previous_;
  };

 private:
  SG_DETAIL_SHARED static Ref<Generator>& own() {
    thread_local Ref<Generator> generator;
    return generator;
  }
  SG_DETAIL_SHARED static Ref<Generator>& shared() {
    static Ref<Generator> generator = make_ref<Generator>(RandomKey{0, 0});
    return generator;
  }
  SG_DETAIL_SHARED static std::mutex& mutex() {
    static std::mutex guard;
    return guard;
  }

  std::uint64_t seed_;
  std::atomic<std::uint64_t> calls_;
};

}  // namespace detail

/// Restarts the random numbers of all devices. A thread that calls this has a sequence of its own from then on; threads
/// that never did share the one that was seeded last. The seed is 0 to begin with.
inline void manual_seed(std::uint64_t seed) { detail::Generator::start({seed, 0}); }

}  // namespace samegrad
