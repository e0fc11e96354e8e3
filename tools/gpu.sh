#!/usr/bin/env bash
# Checks and measures the CUDA back end on a GPU. It needs no network.
#
#   tools/gpu.sh [STAGE...]   runs the stages, by default all, and prints a table of every stage run so far
#   tools/gpu.sh pack         on a machine with a network: copies the other libraries into build/gpu-libraries
#
# A stage builds what it needs and is stopped after 470 s; run it again to carry on. The GPU machine needs nvcc, CMake
# and Ninja, and for the benchmarks a $PYTHON with torch and safetensors.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

stages=(backend training sanitizer nccl suite eager compiled)
build=${BUILD_DIR:-$root/build/gpu}
packed=$root/build/gpu-libraries
python=${PYTHON:-python3}

pack() {
  local libraries=(libeigen3-dev nlohmann-json3-dev catch2 libcli11-dev)
  need "${libraries[@]}"
  mkdir -p "$packed"
  dpkg -L "${libraries[@]}" | sed -n '\|^/usr/share/doc|d; s|^/usr/||p' |
    tar -C /usr --no-recursion -c -T - | tar -C "$packed" -x
  echo "Copy the project to the GPU machine with $packed"
}

# make_targets TARGET...
make_targets() {
  # cuDNN and NCCL may be there only as PyTorch's dependencies.
  local wheels
  wheels=$("$python" -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null | head -n 1) || true
  configure "$build" -DCMAKE_BUILD_TYPE=Test -DCMAKE_PREFIX_PATH="$packed${wheels:+;$wheels/cudnn;$wheels/nccl}" \
    -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}" -DSAMEGRAD_MPI=OFF "${options[@]}"
  cmake --build "$build" --parallel "$jobs" --target "$@"
}

make_tests() {
  local options=(-DSAMEGRAD_TESTS=ON -DSAMEGRAD_CUDA_ALL_TESTS=ON -DSAMEGRAD_CUDA_EMULATOR=OFF -DCMAKE_CUDA_FLAGS=-lineinfo)
  make_targets "$@"
}

# CTest would count a skip as a pass, so the programs are run directly.
stage_backend() {
  make_tests gpu_backend
  "$build/tests/cuda/gpu_backend"
}

stage_training() {
  make_tests gpu_training
  "$build/tests/cuda/gpu_training"
}

stage_sanitizer() {
  make_tests gpu_backend gpu_training
  local run=(compute-sanitizer --error-exitcode 1 --report-api-errors no) program=$build/tests/cuda/gpu_backend
  "${run[@]}" --tool memcheck --track-stream-ordered-races all "$program"
  for tool in racecheck synccheck; do
    "${run[@]}" --tool "$tool" "$program" '[barriers]'
  done
  "${run[@]}" --tool memcheck "$build/tests/cuda/gpu_training" '~Nccl*'
}

stage_nccl() {
  make_tests gpu_training
  "$root/tests/cuda/ranks.sh" 2 "$build/tests/cuda/gpu_training" '[ranks]'
}

stage_suite() {
  make_tests tests/cuda/all
  "$build/tests/cuda/gpu_backend" --list-reporters >/dev/null # fails if there is no GPU
  ctest --test-dir "$build/tests/cuda" --parallel 4 --output-on-failure --exclude-regex 'backend|training'
}

# benchmark NAME [FLAG...]
benchmark() {
  local build=$build/benchmarks options=(-DSAMEGRAD_BENCHMARKS=ON -DSAMEGRAD_CUDA_PROGRAMS=ON -DCMAKE_CUDA_FLAGS=-O2)
  make_targets benchmark_worker
  "$python" "$root/benchmarks/run.py" gpu --device cuda --native "$build/benchmarks/benchmark_worker" \
    --json "$build/$1.json" "${@:2}" | tee "$results/$1.figures"
  "$python" "$root/benchmarks/bandwidth.py" "$build/$1.json" | tee -a "$results/$1.figures"
}
stage_eager() { benchmark eager; }
stage_compiled() { benchmark compiled --compile; }

results=$build/results
case ${1:-} in
  pack)
    pack
    exit
    ;;
  --inside)
    "stage_$2"
    exit
    ;;
esac

(($# > 0)) || set -- "${stages[@]}"
for stage; do
  [[ " ${stages[*]} " == *" $stage "* ]] || { echo "There is no stage $stage; there are: ${stages[*]}" >&2 && exit 2; }
done

mkdir -p "$results"
failed=0
for stage; do
  start=$SECONDS
  status=0
  rm -f "$results/$stage.figures"
  timeout --kill-after 5 470 "$0" --inside "$stage" 2>&1 | tee "$results/$stage.log" || status=$?
  case $status in
    0) outcome=passed ;;
    77) outcome="no GPU" ;;
    124) outcome="out of time" ;;
    *) outcome=FAILED ;;
  esac
  ((status == 0)) || failed=1
  printf '%-10s %-12s %4d s\n' "$stage" "$outcome" $((SECONDS - start)) >"$results/$stage.outcome"
done

echo
for kind in figures outcome; do
  for stage in "${stages[@]}"; do
    [[ ! -e $results/$stage.$kind ]] || cat "$results/$stage.$kind"
  done
done
exit $failed
