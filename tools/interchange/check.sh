#!/usr/bin/env bash
# tools/interchange/check.sh [PYTHON]: passes safetensors, .npy and DLPack tensors from Python to the library and back.
# The interpreter must have torch, numpy, packaging and safetensors.
set -euo pipefail
source "$(dirname "$0")/../setup.sh"
need "${library_packages[@]}" libdlpack-dev

out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
"${CXX:-c++}" -std=c++20 -shared -fPIC -I"$root/include" "$root/tools/interchange/bridge.cpp" -o "$out/bridge.so"
"${1:-python3}" "$root/tools/interchange/check.py" "$out/bridge.so"
