# Sourced from the repository's root: building a program for a package.

wasm_folder=target/portable/wasm32-unknown-unknown/program

# wasm_build ARGUMENT...: `cargo build` for WebAssembly, with a Rust that has the target. That is the one on the path if
# it has or rustup can add it, and otherwise conda-forge's, which `.ci/install` also installs.
wasm_build() {
    local target=wasm32-unknown-unknown conda="${XDG_CACHE_HOME:-$HOME/.cache}/frit-ci/rust" PATH=$PATH
    if [[ ! -d $(rustc --print target-libdir --target $target) ]]; then
        [[ -d $conda/lib/rustlib/$target ]] || rustup target add $target ||
            micromamba create --quiet --yes --prefix "$conda" --channel conda-forge rust=1.94.0 rust-std-$target=1.94.0
        [[ ! -d $conda/lib/rustlib/$target ]] || PATH=$conda/bin:$PATH
    fi
    cargo build --quiet --locked --profile program --target $target --target-dir target/portable "$@"
}
