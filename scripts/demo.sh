#!/usr/bin/env bash
# Shows the devices and each elementwise op's speed, then trains a small network on handwritten digits: a layer norm,
# a learnable activation that is written as a formula, and a cross-entropy.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/_venv.sh demo

python -m numba_act
python scripts/digits.py
