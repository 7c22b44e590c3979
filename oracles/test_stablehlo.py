"""IREE compiles what frit exports as StableHLO, and gives frit's numbers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import exported
import iree.runtime as rt
import numpy as np
import pytest
from exported import Case, Model, Tensors, assert_close
from safetensors.numpy import load_file

TOLERANCE = 1e-4
FLAGS = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
FLAGS += ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]


def compiled(folder: Path, *flags: str) -> Any:
    """The module in `folder`, with its parameters if it has any."""
    command = [Path(sys.executable).with_name("iree-compile"), folder / "model.mlir", "-o", folder / "model.vmfb"]
    result = subprocess.run([*command, *FLAGS, *flags], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[:3000]
    config, index = rt.Config("local-sync"), rt.ParameterIndex()
    if (folder / "parameters.safetensors").exists():
        index.load(str(folder / "parameters.safetensors"))
    parameters = rt.create_io_parameters_module(config.vm_instance, index.create_provider(scope="model"))
    module = rt.VmModule.mmap(config.vm_instance, str(folder / "model.vmfb"))
    return rt.load_vm_modules(parameters, module, config=config)[-1]


def signatures(folder: Path) -> list[Any]:
    return json.loads((folder / "signature.json").read_text())["functions"]


def call(function: Any, signature: Any, inputs: Tensors) -> Tensors:
    """An input that is not given is zeros."""
    results = function(*(inputs.get(it["name"], np.zeros(it["shape"], "f")) for it in signature["inputs"]))
    results = results if isinstance(results, tuple | list) else [results]
    return {port["name"]: result.to_host().copy() for port, result in zip(signature["outputs"], results, strict=True)}


def check(model: Model, folder: Path, *flags: str) -> float:
    """Makes each call with the function of its sizes, and gives the greatest error."""
    model.export("stablehlo", folder, *flags)
    module, state, errors = compiled(folder), {}, []
    for inputs, wanted in model.calls:
        shapes = {name: list(value.shape) for name, value in inputs.items()}
        [signature] = (it for it in signatures(folder) if all(shapes.get(x["name"], x["shape"]) == x["shape"] for x in it["inputs"]))
        found = call(module[signature["function"]], signature, state | inputs)
        state = {port["feeds"]: found.pop(port["name"]) for port in signature["outputs"] if "feeds" in port}
        assert found.keys() == wanted.keys()
        for name in wanted:
            assert_close(found[name], wanted[name], TOLERANCE, name)
            errors.append(np.abs(found[name] - wanted[name]).max())
    return max(errors)


@pytest.mark.parametrize("name", exported.MODELS)
def test_models(name: str, tmp_path: Path) -> None:
    assert check(exported.MODELS[name](tmp_path), tmp_path / "out") < TOLERANCE


def test_int8_parameters(tmp_path: Path) -> None:
    model = exported.mlp(tmp_path)
    model.export("stablehlo", tmp_path / "out", "--parameters", "--quant", "q8_0")
    stored = load_file(tmp_path / "out" / "parameters.safetensors")
    assert (stored["w1"].dtype, stored["w1.scales"].dtype, stored["w1.scales"].shape) == ("int8", "float16", (96, 2))
    # frit would round its activations too, so it is given the decoded weights.
    source = exported.onnx.load(model.source)
    for weight in source.graph.initializer:
        if (scales := stored.get(f"{weight.name}.scales")) is not None:
            decoded = stored[weight.name] * scales.astype("f").repeat(32, 1)
            assert_close(decoded, exported.onnx.numpy_helper.to_array(weight), 0.01, weight.name)
            weight.raw_data = decoded.tobytes()
    exported.onnx.save(source, tmp_path / "decoded.onnx")
    model.calls = [(inputs, exported.run(tmp_path, tmp_path / "decoded.onnx", inputs)) for inputs, _ in model.calls]
    assert check(model, tmp_path / "out", "--parameters", "--quant", "q8_0") < TOLERANCE


def check_together(cases: list[Case], folder: Path, *flags: str) -> None:
    """One compilation serves them all."""
    texts = [(case.folder / "export" / "model.mlir").read_text() for case in cases]
    texts = [re.sub(r"\Amodule {|}\n\Z", "", text).replace("@", f"@case{at}_") for at, text in enumerate(texts)]
    (folder / "model.mlir").write_text("".join(texts))
    module = compiled(folder, *flags)
    for at, case in enumerate(cases):
        for signature, (inputs, wanted) in zip(signatures(case.folder / "export"), case.calls(), strict=True):
            for name, found in call(module[f"case{at}_{signature['function']}"], signature, inputs).items():
                tolerance = 2e-3 if wanted[name].dtype.itemsize == 2 else 2e-5
                assert_close(found.view(wanted[name].dtype), wanted[name], tolerance, f"{case.name}: {name}")


def test_op_cases(tmp_path: Path) -> None:
    """IREE takes minutes for the whole suite, so by default this runs what StableHLO leaves open."""
    cases = exported.op_cases("stablehlo", tmp_path / "cases")
    assert [(case.name, case.refused) for case in cases if case.refused and "depends on data" not in case.refused] == []
    wanted = os.environ.get("FRIT_STABLEHLO_CASES", USUAL_CASES)
    chosen = [case for case in cases if not case.refused and re.fullmatch(wanted, case.name)]
    assert chosen
    for start in range(0, len(chosen), 40):
        check_together(chosen[start : start + 40], tmp_path)
