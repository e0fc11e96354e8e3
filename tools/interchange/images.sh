#!/usr/bin/env bash
# tools/interchange/images.sh [PYTHON [--rounds N]]: compares the pixels of load_image with Pillow's.
# The interpreter must have Pillow and numpy. libjpeg-turbo's cjpeg must be beside it, or on the path.
set -euo pipefail
source "$(dirname "$0")/../setup.sh"
need "${library_packages[@]}" "${image_packages[@]}"

out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
"${CXX:-c++}" -std=c++20 -O1 -I"$root/include" "$root/tools/interchange/images.cpp" "${image_libraries[@]}" -o "$out/images"
"${1:-python3}" "$root/tools/interchange/images.py" "$out/images" "${@:2}"
