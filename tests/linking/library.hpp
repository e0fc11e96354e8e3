// What a library that uses samegrad offers to a program that uses it too.
#pragma once

namespace linking {

struct Library {
  bool (*records)();
  float (*draw)();
  double (*sum_of_ones)(int count);
  /// The greatest entry of the softmax of `count` zeros.
  float (*softmax_of_zeros)(int count);
  void (*throw_error)();
};

/// How many checks of `library` fail.
int failures_of(const Library& library);

extern "C" __attribute__((visibility("default"))) const Library* linking_library();

}  // namespace linking
