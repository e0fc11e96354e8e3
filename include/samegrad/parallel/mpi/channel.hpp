// The library's own copies of an MPI communicator, and their end. They last until MPI is finalised: tensors keep them
// in use, and those do not die at the same time on every rank.
#pragma once

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#endif
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "samegrad/core/error.hpp"

namespace samegrad::detail::mpi {

using Seconds = std::chrono::duration<double>;

inline void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(status, reason.data(), &length);
  fail("Mpi", call, " failed: ", std::string(reason.data()));
}

inline bool is_done(std::span<MPI_Request> requests) {
  int done = 0;
  check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE), "a transfer");
  return done != 0;
}

/// False if the time ran out. A long wait gives the core away, since ranks may share cores.
inline bool wait_for(std::span<MPI_Request> requests, Seconds timeout) {
  using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
  const auto start = std::chrono::steady_clock::now();
  while (!is_done(requests)) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) return false;
    if (waited > 20ms) {
      std::this_thread::sleep_for(100us);
    } else if (waited > 50us) {
      std::this_thread::yield();
    }
  }
  return true;
}

/// What a rank says that it is about to do.
struct Intent {
  Intent() = default;
  Intent(std::string_view what, std::uint64_t details) : signature(details) { what.copy(step.data(), step.size() - 1); }

  std::uint64_t signature = 0;
  std::array<char, 120> step{};
};

class Channel {
 public:
  /// The channel for the ranks of `parent`, which all of them must ask for. Starts MPI if the program has not.
  static Channel& of(MPI_Comm parent, Seconds timeout) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    start_mpi();
    if (parent == MPI_COMM_NULL) fail("Mpi", "the communicator is MPI_COMM_NULL");
    for (Channel& channel : all()) {
      if (channel.stuck_) channel.check_usable();
      int relation = MPI_UNEQUAL;
      check(MPI_Comm_compare(parent, channel.control_, &relation), "MPI_Comm_compare");
      if (relation == MPI_CONGRUENT) return channel;
    }
    Channel& channel = all().emplace_back();
    channel.connect(parent, timeout);
    return channel;
  }

  int rank = 0;
  int size = 0;
  bool has_shared_cores = false;
  /// Transfers have a communicator apart from `agree`, so that a rank that fails between the two cannot mix them up.
  MPI_Comm data = MPI_COMM_NULL;

  /// Whether a request has timed out or failed, and so may never end.
  bool is_stuck() const { return stuck_; }
  bool is_usable() const { return failure_.empty(); }
  void check_usable() const {
    if (!is_usable()) fail("Mpi", failure_);
  }

  /// Waits, and throws if the time runs out. MPI may then still use the requests' buffers.
  void wait(std::span<MPI_Request> requests, Seconds timeout, std::string_view step) {
    try {
      if (wait_for(requests, timeout)) return;
      failure_ = text("rank ", rank, " waited ", timeout.count(), " s to ", step, ": another rank is stuck or lost");
    } catch (const Error& error) {
      failure_ = text("rank ", rank, " could not ", step, " (", error.what(), ")");
    }
    stuck_ = true;
    check_usable();
  }

  void agree(std::string_view step, std::uint64_t signature, Seconds timeout) {
    check_usable();
    MPI_Request request = announce({step, signature});
    wait({&request, 1}, timeout, step);
    const Intent& first = intents_[0];
    const auto odd = std::find_if(intents_.begin(), intents_.end(),
                                  [&](const Intent& intent) { return intent.signature != first.signature; });
    if (odd == intents_.end()) return;
    std::string problem = text("ranks 0 and ", odd - intents_.begin(), " have come apart: ");
    problem +=
        odd->step == first.step
            ? text("both are about to ", first.step.data(), ", but their models, operations or random states differ")
            : text("one is about to ", first.step.data(), ", and the other to ", odd->step.data());
    // Otherwise all ranks have had the same error, and may go on.
    if (std::any_of(intents_.begin(), intents_.end(), [](const Intent& i) { return i.step.data() == leaving; })) {
      failure_ = problem;
    }
    fail("Mpi", problem);
  }

  /// Every rank's `value`.
  std::vector<std::int64_t> all_gather(std::int64_t value, Seconds timeout) {
    check_usable();
    numbers_.assign(static_cast<std::size_t>(size), value);
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, numbers_.data(), 1, MPI_INT64_T, data, &request),
          "MPI_Iallgather");
    wait({&request, 1}, timeout, "exchange sizes");
    return numbers_;
  }

 private:
  static constexpr std::string_view leaving = "end its program";

  static std::list<Channel>& all() {
    static auto* channels = new std::list<Channel>;  // outlives static destructors, which may finalise MPI
    return *channels;
  }

  static void start_mpi() {
    int flag = 0;
    MPI_Finalized(&flag);
    if (flag != 0) fail("Mpi", "MPI has been finalised");
    if (!all().empty()) return;
    MPI_Initialized(&flag);
    if (flag == 0) {
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &flag), "MPI_Init_thread");
      std::atexit([] {
        int finalised = 0;
        MPI_Finalized(&finalised);
        if (finalised == 0) MPI_Finalize();
      });
    }
    // MPI_Finalize first deletes the attributes of MPI_COMM_SELF, whoever calls it.
    int key = 0;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &take_leave, &key, nullptr), "MPI_Comm_create_keyval");
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr");
  }

  /// Tells any rank that is still training that this one has ended, so that it throws at once. The wait has no limit,
  /// since another rank may have long work of its own left. After a timeout MPI could never finalise, and is aborted.
  static int take_leave(MPI_Comm, int, void*, void*) {
    try {
      std::vector<MPI_Request> requests;
      for (Channel& channel : all()) {
        if (channel.stuck_) return MPI_Abort(MPI_COMM_WORLD, 1);
        if (channel.is_usable()) requests.push_back(channel.announce({leaving, 0}));
        channel.failure_ = "MPI has been finalised";
      }
      wait_for(requests, Seconds::max());
      return MPI_SUCCESS;
    } catch (const std::exception&) {
      return MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }

  void connect(MPI_Comm parent, Seconds timeout) {
    check(MPI_Comm_rank(parent, &rank), "MPI_Comm_rank");
    for (MPI_Comm* copy : {&control_, &data}) {
      MPI_Request request = MPI_REQUEST_NULL;
      check(MPI_Comm_idup(parent, copy, &request), "MPI_Comm_idup");
      wait({&request, 1}, timeout, "connect");
      check(MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    }
    check(MPI_Comm_size(parent, &size), "MPI_Comm_size");
  }

  MPI_Request announce(const Intent& intent) {
    intents_.assign(static_cast<std::size_t>(size), intent);
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, intents_.data(), sizeof(Intent), MPI_BYTE, control_,
                         &request),
          "MPI_Iallgather");
    return request;
  }

  MPI_Comm control_ = MPI_COMM_NULL;
  std::vector<Intent> intents_;  // members, since a request that timed out may still write to them
  std::vector<std::int64_t> numbers_;
  std::string failure_;
  bool stuck_ = false;
};

}  // namespace samegrad::detail::mpi
