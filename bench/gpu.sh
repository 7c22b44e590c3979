#!/usr/bin/env bash
# Checks frit on a real card, and then times it: bench/gpu.sh cuda|wgpu [MODEL] [options of `frit bench`]
# If MODEL is a GGUF file and llama-bench is in PATH, that is timed too. Build it for the same card.
set -euo pipefail
device=${1:-}
if [[ $device != cuda && $device != wgpu ]]; then
    echo "usage: $0 cuda|wgpu [MODEL] [options of \`frit bench\`]" >&2
    exit 2
fi
model=${2:-HuggingFaceTB/SmolLM2-135M-Instruct}
manifest="$(dirname "$0")/../Cargo.toml"

frit() {
    cargo run --quiet --release --locked --manifest-path "$manifest" --bin frit -- "$@"
}

frit devices
cargo test --locked --manifest-path "$manifest" --workspace --lib --test gpu --test api --no-fail-fast -- \
    --ignored "$device::"
frit debug "$model" --device "$device"
frit bench "$model" --device "$device" --no-host-fallback -p 512 -n 128 -r 5 "${@:3}"
if [[ $model == *.gguf ]] && command -v llama-bench >/dev/null; then
    llama-bench -m "$model" -ngl 999 -fa 1 -p 512 -n 128 -r 5
fi
