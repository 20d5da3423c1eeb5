#!/usr/bin/env bash
# Builds, tests and benchmarks on this machine's GPU, offline and in under 8 minutes.
# Usage: benchmarks/gpu.sh FOLDER [--cpu]
#
# FOLDER gets results.json, summary.txt and a log for each step. --cpu rehearses every step
# without a GPU. Tests and benchmarks are found by pytest, so new operators need no edit here.
set -uo pipefail
out=$(realpath -m "${1:?usage: benchmarks/gpu.sh FOLDER [--cpu]}")
mkdir -p "$out" && cd "$(dirname "$0")/.." || exit 1
: >"$out/summary.txt"
python=${PYTHON:-python3}
pytest=("$python" -m pytest -q -p no:cacheprovider --tb=short)
deadline=460

# step NAME SECONDS COMMAND...: a step that fails or runs out of time does not stop the others.
step() {
  local name=$1 start=$SECONDS limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) verdict
  shift 2
  timeout --signal=INT --kill-after=5 "$((limit > 0 ? limit : 1))" "$@" >"$out/$name.log" 2>&1
  case $? in 0) verdict=ok ;; 124 | 137) verdict="FAILED (out of time)" ;; *) verdict=FAILED ;; esac
  echo "$name: $verdict, $((SECONDS - start)) s" | tee -a "$out/summary.txt"
}

if [[ ${2:-} == --cpu ]]; then
  export CUDA_VISIBLE_DEVICES=
  device=cpu targets=interpreted sanitizer=(env) options=(--quick)
else
  device=cuda targets=gpu options=()
  # Without the caching allocator, each tensor has ends that the sanitizer can see.
  sanitizer=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1)
fi
sanitize() {
  local tool=(--tool "$1")
  [[ $device == cpu ]] && tool=()
  step "$1" 150 "${sanitizer[@]}" "${tool[@]}" "${pytest[@]}" tests/kernels \
    -k "$targets and (test_known_value or test_backward_twice)"
}

step build 90 "$python" setup.py build_ext --inplace
step ceilings 30 "$python" -c "from benchmarks import machine
print(machine.describe('$device'), machine.bandwidth('$device', 1 << 28) / 1e9, 'GB/s')"

# Checks share the GPU, since compiling is most of their time. Benchmarks then have it alone.
step self-check 150 "$python" -m mlff_kernels &
for file in tests/kernels/test_*.py; do
  selection=("$file" -m "not offline_gpu" -k "$targets")
  # pytest exits with 5 if a file has nothing for these targets.
  step "$(basename "$file" .py)" 170 bash -c '"$@" || [[ $? == 5 ]]' - "${pytest[@]}" "${selection[@]}" &
done
sanitize memcheck &
sanitize racecheck &
wait

step benchmarks "$deadline" "${pytest[@]}" benchmarks --benchmark-only -k "$device and not interface" \
  --results="$out/results.json" "${options[@]}"
! grep -q FAILED "$out/summary.txt"
