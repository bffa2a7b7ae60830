#!/usr/bin/env bash
# Lints, type-checks and tests. Arguments go to pytest: -k softmax, --huge, -m "not models"
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/_venv.sh dev

ruff check .
ruff format --check .
mypy
lint-imports
python -m pytest -q -n auto "$@"
