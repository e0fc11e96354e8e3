// The hook through which a tool can watch every operation.
#pragma once

#include <span>

#include "samegrad/core/array.hpp"

namespace samegrad::detail {

/// Scopes nest: a node's backward holds the operations that it runs.
class Observer {
 public:
  virtual void enter(const char* op, bool backward) = 0;
  /// The innermost scope has made or written these, some of which may be undefined.
  virtual void produced(std::span<const Array> results) = 0;
  virtual void leave() noexcept = 0;

  /// This thread's observer, if any.
  static Observer*& current() {
    thread_local Observer* observer = nullptr;
    return observer;
  }

 protected:
  ~Observer() = default;
};

class OpScope {
 public:
  explicit OpScope(const char* op, bool backward = false) : observer_(Observer::current()) {
    if (observer_ != nullptr) observer_->enter(op, backward);
  }
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;
  ~OpScope() {
    if (observer_ != nullptr) observer_->leave();
  }

  void produced(std::span<const Array> results) const {
    if (observer_ != nullptr) observer_->produced(results);
  }

 private:
  Observer* observer_;
};

}  // namespace samegrad::detail
