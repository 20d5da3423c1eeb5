#!/usr/bin/env bash
# Measures everything that docs/performance.md has tables for, on the CPU, and rewrites them.
set -euo pipefail
cd "$(dirname "$0")/.."
run=(python -m pytest --benchmark-only --results=benchmarks/results.json --shape-seed="$RANDOM")

"${run[@]}" benchmarks
OMP_NUM_THREADS=1 "${run[@]}" benchmarks/test_interfaces.py
python -m benchmarks.report
