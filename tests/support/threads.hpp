// Sets the number of CPU threads for one scope.
#pragma once

#include "samegrad/backend/cpu/threads.hpp"

namespace test {

class Threads {
 public:
  explicit Threads(int count) { samegrad::set_num_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { samegrad::set_num_threads(previous_); }

 private:
  int previous_ = samegrad::get_num_threads();
};

}  // namespace test
