#!/usr/bin/env bash
# Builds and runs trainer.cpp by each named route: line, subdirectory, fetch, installed, conan, vcpkg.
# The last two need conan, or vcpkg with VCPKG_ROOT. Both get the system's Eigen from a stand-in, and download nothing.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

use_cmake() {
  local build=$work/$route
  cmake -S "$here" -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DROUTE="$route" -DSOURCE="$root" "$@"
  if grep -E -e ' -(W[a-z]|march|O[0-9]|fsanitize)' "$build/compile_commands.json" ||
    [[ $(grep -c '"file"' "$build/compile_commands.json") != 1 || $(ctest --test-dir "$build" -N) != *"Tests: 0" ]]; then
    echo "samegrad's own flags, programs or tests reached its user" >&2
    return 1
  fi
  cmake --build "$build"
  "$build/trainer"
}

for route; do
  echo "-- $route"
  case $route in
    line)
      "${CXX:-c++}" -std=c++20 -I "$root/include" -I /usr/include/eigen3 "$here/trainer.cpp" -o "$work/trainer"
      "$work/trainer"
      ;;
    subdirectory) use_cmake -DCOMPONENTS="io;data" ;;
    fetch) use_cmake -DCOMMIT="$(git -C "$root" rev-parse HEAD)" ;;
    installed)
      cmake -S "$root" -B "$work/library" -G Ninja --log-level=WARNING
      cmake --install "$work/library" --prefix "$work/first" >/dev/null
      mv "$work/first" "$work/moved"
      use_cmake -DCMAKE_PREFIX_PATH="$work/moved" -DCOMPONENTS="io;data;dlpack;mpi"
      ;;
    conan)
      export CONAN_HOME=$work/conan
      conan profile detect -vwarning
      conan create "$here/stand_ins/conan" --no-remote -vwarning
      conan create "$root/packaging/conan" --no-remote -vwarning -s compiler.cppstd=20
      ;;
    vcpkg)
      export VCPKG_DISABLE_METRICS=1 VCPKG_FORCE_SYSTEM_BINARIES=1 VCPKG_BINARY_SOURCES=clear
      use_cmake -DCMAKE_TOOLCHAIN_FILE="$VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake" \
        -DVCPKG_OVERLAY_PORTS="$root/packaging/vcpkg;$here/stand_ins/vcpkg" -DVCPKG_INSTALL_OPTIONS=--no-downloads
      ;;
    *)
      echo "There is no route named $route" >&2
      exit 2
      ;;
  esac
done
