// A shared library that is built with -fvisibility=hidden, and so has its own copy of the back end's code.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace test::hidden_library {

bool allows_tf32();
const void* stream_of(int device);
const volatile int* fault_flag();
/// Queues a check that the index at `index` is 0.
void check_index(int device, const std::int64_t* index);

}  // namespace test::hidden_library
#pragma GCC visibility pop
