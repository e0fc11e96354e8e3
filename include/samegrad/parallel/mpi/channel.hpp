// The library's own copies of an MPI communicator, and their end. They last until MPI is finalised: tensors keep them
// in use, and those do not die at the same time on every rank.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "samegrad/core/communicator.hpp"
#include "samegrad/parallel/mpi/turn.hpp"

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

class Channel {
 public:
  /// The channel for the ranks of `parent`, which all of them must ask for. Starts MPI if the program has not.
  SG_DETAIL_SHARED static Channel& of(MPI_Comm parent, Seconds timeout) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    start_mpi();
    std::atomic<bool> unshared = false;
    const Turn turn(unshared);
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
  std::atomic<bool> busy = false;  ///< for `Turn`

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

  std::optional<Disagreement> agree(const Intent& intent, Seconds timeout) {
    check_usable();
    MPI_Request request = announce(intent);
    wait({&request, 1}, timeout, intent.step.data());
    std::optional<Disagreement> found = compare_intents(intents_);
    // Otherwise all ranks have the same error, and may go on.
    if (found &&
        std::any_of(intents_.begin(), intents_.end(), [](const Intent& i) { return i.step.data() == leaving; })) {
      failure_ = found->message();
      check_usable();
    }
    return found;
  }

  std::vector<News> all_gather(const News& news, Seconds timeout) {
    check_usable();
    news_.assign(static_cast<std::size_t>(size), news);
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, news_.data(), sizeof(News), MPI_BYTE, data, &request),
          "MPI_Iallgather");
    wait({&request, 1}, timeout, "exchange sizes");
    return news_;
  }

 private:
  static constexpr std::string_view leaving = "end its program";

  SG_DETAIL_SHARED static std::list<Channel>& all() {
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
        if (channel.is_usable()) requests.push_back(channel.announce({leaving, {}}));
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
  std::vector<News> news_;
  std::string failure_;
  bool stuck_ = false;
};

}  // namespace samegrad::detail::mpi
