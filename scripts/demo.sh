#!/usr/bin/env bash
# Shows the back ends and each op's speed, then trains a small network with a learnable activation on handwritten digits.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/_venv.sh demo

python -m numba_act
python scripts/digits.py
