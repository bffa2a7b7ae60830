#!/usr/bin/env bash
# Runs the benchmarks against the peers that are installed and prints the ratios. Arguments go to pytest: -k cpu_fused
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/_venv.sh dev

results=.benchmarks/latest.json
mkdir -p .benchmarks
rm -f "$results"
python -m pytest perf -q --benchmark-max-time=0.2 --benchmark-json="$results" "$@"
python scripts/performance_page.py --print-only "$results"
