#!/usr/bin/env bash
# Runs the tests against the last commit as users install it: in a new environment, away from the checkout.
#
#   scripts/test-install.sh FOLDER PYTHON wheel|git [WHAT THE USER HAS ALREADY...]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir "$1" && cd "$1"
"$2" -m venv env
route=$3
shift 3

if (($#)); then env/bin/pip install "$@"; fi
env/bin/pip freeze | { grep -E '^(torch|numpy)==' || true; } >before.txt
source="git+file://$checkout"
if [[ $route == wheel ]]; then
    env/bin/pip wheel --no-deps "$source"
    source=$(echo fastfields-*.whl)
fi
env/bin/pip install "$source" pytest playwright tifffile
if env/bin/pip freeze | grep -vxFf - before.txt; then
    echo "Installing fastfields replaced the packages above." >&2
    exit 1
fi

chmod -R a-w env
git -C "$checkout" archive HEAD tests benchmarks docs pyproject.toml package.json package-lock.json .npmrc | tar -x
npm ci
env/bin/pytest
