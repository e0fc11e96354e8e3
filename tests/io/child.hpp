// Runs part of a test in a process of its own, which may be killed.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>

#include "samegrad/backend/cpu/threads.hpp"

namespace test {

/// Whether SIGKILL ended the process that ran `body`.
inline bool is_killed(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    samegrad::set_num_threads(1);  // OpenMP's threads do not survive a fork
    try {
      body();
    } catch (...) {
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

/// Until the end of the scope, no file can grow past `bytes`: a write fails as on a full disk, or kills the process.
class FileSizeLimit {
 public:
  enum Outcome { fails, kills };

  FileSizeLimit(rlim_t bytes, Outcome outcome)
      : handler_(std::signal(
            SIGXFSZ, outcome == fails ? SIG_IGN : +[](int) { std::raise(SIGKILL); })) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace test
