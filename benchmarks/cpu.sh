#!/usr/bin/env bash
# Measures everything that docs/performance.md has tables for, on the CPU, and rewrites them.
set -euo pipefail
cd "$(dirname "$0")/.."
run=(python -m pytest --benchmark-only --results=benchmarks/results.json --shape-seed="$RANDOM")

"${run[@]}" benchmarks
OMP_NUM_THREADS=1 "${run[@]}" benchmarks/test_interfaces.py
# The peers are held to AVX2 as well. torch.compile would crash on the code that it has cached for
# wider vectors, so it gets a cache of its own.
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
MLFF_CPU_ISA=avx2 ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
  TORCHINDUCTOR_CACHE_DIR=$cache "${run[@]}" benchmarks/test_interfaces.py
python -m benchmarks.report
