#!/usr/bin/env bash
# Builds examples/fashion_mnist.cpp and runs it with the given flags (see --help).
set -euo pipefail
source "$(dirname "$0")/setup.sh"

packages=("${library_packages[@]}" libcli11-dev)
[[ " $* " == *" --data"[\ =]* ]] || packages+=(dataset-fashion-mnist)
need "${packages[@]}"

build=${BUILD_DIR:-$root/build/examples}
configure "$build" -DCMAKE_BUILD_TYPE=Release -DSAMEGRAD_EXAMPLES=ON -DSAMEGRAD_CUDA=OFF
cmake --build "$build" --target fashion_mnist
exec "$build/examples/fashion_mnist" "$@"
