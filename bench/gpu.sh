#!/usr/bin/env bash
# Checks frit on a real card, and then times it. FRIT names a binary to use in place of a release build.
# If MODEL is a GGUF file and llama-bench is in PATH, that is timed too. Build it for the same card.
set -uo pipefail

usage() {
    echo "usage: $0 cuda|wgpu [MODEL] [-p PROMPT] [-n TOKENS] [-r REPEATS] [options of frit, such as --quant q8_0]" >&2
    exit 2
}

[[ ${1:-} == cuda || ${1:-} == wgpu ]] || usage
device=$1 model=HuggingFaceTB/SmolLM2-135M-Instruct prompt=512 tokens=128 repeats=5 options=(--no-host-fallback)
shift
if [[ ${1:--} != -* ]]; then
    model=$1
    shift
fi
while (($#)); do
    case $1 in
    -p) prompt=${2:-} && shift 2 || usage ;;
    -n) tokens=${2:-} && shift 2 || usage ;;
    -r) repeats=${2:-} && shift 2 || usage ;;
    *) options+=("$1") && shift ;;
    esac
done
sizes=(-p "$prompt" -n "$tokens" -r "$repeats")
manifest="$(dirname "$0")/../Cargo.toml"

frit() {
    if [[ ${FRIT:-} ]]; then
        "$FRIT" "$@"
    else
        cargo run --release --locked --manifest-path "$manifest" --bin frit -- "$@"
    fi
}

# A failure stops nothing, since the later steps help to explain it.
failed=
step() {
    echo "== [${SECONDS}s] $*" >&2
    "$@" || failed+=$'\n'"  $*"
}

devices=$(frit devices) || exit
echo "$devices"
if ! grep -q "^$device:0 " <<<"$devices"; then
    echo "there is no device of $device" >&2
    exit 1
fi

step cargo test --locked --manifest-path "$manifest" --workspace --lib --test gpu --test api --no-fail-fast -- \
    --ignored "$device::"
step frit debug "$model" --device "$device" "${options[@]}"
step frit bench "$model" --device "$device" "${options[@]}" "${sizes[@]}"
if [[ $model == *.gguf ]] && command -v llama-bench >/dev/null; then
    step llama-bench -m "$model" -ngl 999 -fa 1 "${sizes[@]}"
fi
if [[ $failed ]]; then
    echo "These failed, so the timings prove nothing:$failed" >&2
    exit 1
fi
