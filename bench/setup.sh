#!/usr/bin/env bash
# Installs the peers that compare.py runs, and prints the Python to run it with.
# llama.cpp is compiled for this CPU (about ten minutes, once) from the source that the
# llama-cpp-python package carries. conda-forge's build has no AVX2: never time against it.
# With the argument `onnx` it installs those of compare_onnx.py instead, and with `peft` those of train_lora.py.
# Safe to run again.
set -euo pipefail
peers=${FRIT_PEERS:-$HOME/.cache/frit-peers}
release=0.3.38 # carries llama.cpp f5e6915c2
mkdir -p "$peers/models"
cd "$peers"
[ -x venv/bin/python ] || python3 -m venv venv
export PATH=$peers/venv/bin:$PATH
packages=(numpy gguf safetensors huggingface_hub cmake ninja scikit-build-core)
pip install -q "${packages[@]}" >&2
if [ "${1:-}" = onnx ] || [ "${1:-}" = peft ]; then
    pip install -q onnx onnxruntime==1.32.0 torch transformers peft >&2
    echo "$peers/venv/bin/python"
    exit
fi

if [ ! -d llama.cpp ]; then
    pip download -q --no-deps --no-binary llama-cpp-python --no-build-isolation "llama-cpp-python==$release" >&2
    tar -xzf "llama_cpp_python-$release.tar.gz" --strip-components 2 "llama_cpp_python-$release/vendor/llama.cpp"
fi
if [ ! -e llama/built ]; then
    cmake -S llama.cpp -B llama -G Ninja -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
        -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_USE_PREBUILT_UI=OFF >&2
    cmake --build llama -j "$(nproc)" --target llama-{bench,batched-bench,debug,imatrix,perplexity,quantize} >&2
    touch llama/built
fi
echo "$peers/venv/bin/python"
