#!/usr/bin/env bash
# tools/pretrained/check.sh [PYTHON]: compares models, adapters and tokenizers with PyTorch, transformers and PEFT, on
# files that it downloads (2 GB). The interpreter must have torch, torchvision, transformers and peft.
set -euo pipefail
source "$(dirname "$0")/../setup.sh"
need "${library_packages[@]}" "${text_packages[@]}"

out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
for pair in run:check tokens:tokens models:models; do
  "${CXX:-c++}" -std=c++20 -O2 -march=native -fopenmp -I"$root/include" "$root/tools/pretrained/${pair%:*}.cpp" \
    "${text_libraries[@]}" -o "$out/program"
  "${1:-python3}" "$root/tools/pretrained/${pair#*:}.py" "$out/program"
done
