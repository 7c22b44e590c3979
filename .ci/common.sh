# Sourced by the scripts beside it: where the outside tools go, and how a step is announced.
set -euo pipefail
cd "$(dirname "$0")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/frit-ci"
venv="$cache/venv" rust="$cache/rust"
export LLAMA_CPP="$cache/llama.cpp-0.3.38" MNIST="$cache/mnist"

step() {
    echo "== [${SECONDS}s] $*" >&2
    "$@"
}
