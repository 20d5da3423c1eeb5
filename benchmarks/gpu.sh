#!/usr/bin/env bash
# Builds, tests and benchmarks on this machine's GPU, offline and in under 8 minutes on 16 cores.
# Usage: benchmarks/gpu.sh FOLDER [--cpu]
#
# FOLDER gets results.json, summary.txt and a log for each step, all written as it goes. What
# matters most comes first. --cpu rehearses every step without a GPU.
set -uo pipefail
out=$(realpath -m "${1:?usage: benchmarks/gpu.sh FOLDER [--cpu]}")
mkdir -p "$out" && cd "$(dirname "$0")/.." || exit 1
: >"$out/summary.txt"
python=${PYTHON:-python3}
pytest=("$python" -m pytest -q -p no:cacheprovider --tb=short)
races=("${pytest[@]}" --benchmark-only --results="$out/results.json")
deadline=${DEADLINE:-465}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Empty caches, so that every run chooses its routes again, and its compilations can be counted.
export TRITON_CACHE_DIR=$scratch/triton MLFF_CACHE_DIR=$scratch/mlff
mkdir "$TRITON_CACHE_DIR"

# step NAME SECONDS COMMAND...: a step that fails or runs out of time does not stop the others.
step() {
  local name=$1 start=$SECONDS limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) verdict
  shift 2
  timeout --signal=INT --kill-after=5 "$((limit > 0 ? limit : 1))" "$@" >"$out/$name.log" 2>&1
  case $? in 0) verdict=ok ;; 124 | 137) verdict="FAILED (out of time)" ;; *) verdict=FAILED ;; esac
  echo "$name: $verdict, $((SECONDS - start)) s;" \
    "$(find "$TRITON_CACHE_DIR" -name '*.cubin' | wc -l) kernels compiled so far" |
    tee -a "$out/summary.txt"
}

if [[ ${2:-} == --cpu ]]; then
  export CUDA_VISIBLE_DEVICES=
  device=cpu targets="torch and not torch_func" sanitizer=(env) headline=autocast
  races+=(--quick)
else
  device=cuda targets=gpu
  headline="autocast and (training and (256x4x512x4- or 65536x4x512x4-) or 512x100000)"
  # Without the caching allocator, each tensor has ends that the sanitizer can see.
  sanitizer=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1)
fi

step build 90 "$python" setup.py build_ext --inplace
step self-check 90 "$python" -m mlff_kernels
step headline 150 "${races[@]}" benchmarks/test_{fusion,margin}.py -k "$device and $headline"
step commands 70 "$python" -m benchmarks.gpu_commands "$scratch" "$device"

# Checks share the GPU, since compiling is most of their time: a process for each operator's
# contract, and one for each other file.
check() {
  # pytest exits with 5 if a file has nothing for these targets.
  OMP_NUM_THREADS=1 step "$1" 120 bash -c '"$@" || [[ $? == 5 ]]' - "${pytest[@]}" "${@:2}" &
}
for operator in subspace_fuse margin_loss "mlff_loss and not options" options center_weights top_classes; do
  check "contract-${operator%% *}" tests/kernels/test_{contract,gpu}.py -k "($targets) and $operator"
done
for file in fusion margin loss_options triton_candidates huge; do
  check "$file" "tests/kernels/test_$file.py" -k "$targets"
done
check others tests/kernels/test_{kept_scores,center_weights,top_classes,choosing}.py -k "$targets"
check trainer tests/faces/test_hardware.py -k gpu
for tool in memcheck racecheck; do
  options=(--tool "$tool")
  [[ $device == cpu ]] && options=()
  step "$tool" 120 "${sanitizer[@]}" "${options[@]}" "${pytest[@]}" tests/kernels/test_contract.py \
    -k "($targets) and test_backward_twice" &
done
wait

# Whatever time is left goes to the other races, so running out of it is no failure.
step choices 20 "$python" -m mlff_kernels --choices
if ((deadline - SECONDS > 30)); then
  step races "$deadline" bash -c 'timeout --signal=INT "$@" || [[ $? == 124 ]]' - \
    "$((deadline - SECONDS - 10))" "${races[@]}" benchmarks/test_{fusion,margin}.py \
    -k "$device and not ($headline)"
fi
! grep -q FAILED "$out/summary.txt"
