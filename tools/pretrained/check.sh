#!/usr/bin/env bash
# tools/pretrained/check.sh [PYTHON]: compares ResNet-18 and GPT-2 with PyTorch, on weights that it downloads (600 MB).
# The interpreter must have torch, torchvision and transformers.
set -euo pipefail
source "$(dirname "$0")/../setup.sh"
need "${library_packages[@]}"

out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
"${CXX:-c++}" -std=c++20 -O2 -march=native -fopenmp -I"$root/include" -isystem /usr/include/eigen3 \
  "$root/tools/pretrained/run.cpp" -o "$out/run"
"${1:-python3}" "$root/tools/pretrained/check.py" "$out/run"
