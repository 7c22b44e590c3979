# Sourced by `build` and `check`, from the repository's root.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/frit-ci"

# wasm_cargo COMMAND ARGUMENT...: cargo for the browser. It prefers the Rust that `.ci/run` installs.
wasm_cargo() {
    # The stack is as large as a native main thread's. bindings/c/src/browser.rs is the backend of `getrandom`.
    RUSTFLAGS='-Ctarget-feature=+simd128 -Clink-arg=-zstack-size=8388608 --cfg=getrandom_backend="custom"' \
        CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER="node $PWD/bindings/web/tests/runner.js" PATH="$cache/rust/bin:$PATH" \
        cargo "$1" --locked --target wasm32-unknown-unknown --target-dir target/portable --no-default-features \
        --config profile.dev.package.frit-bake.opt-level=0 "${@:2}"
}
