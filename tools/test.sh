#!/usr/bin/env bash
# Builds and runs the tests. Arguments go to CMake, as in -DSAMEGRAD_SANITIZE=address,undefined or -DSAMEGRAD_CUDA=OFF.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

need "${test_packages[@]}"

build=${BUILD_DIR:-$root/build/tests}
configure "$build" -DSAMEGRAD_TESTS=ON -DCMAKE_BUILD_TYPE=Test "$@"
cmake --build "$build" --parallel "$jobs"
ctest --test-dir "$build" --parallel "$jobs" --output-on-failure --no-tests=error --timeout 600
