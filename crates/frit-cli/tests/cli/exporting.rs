//! `frit export`. The oracles run what it writes.

use serde_json::json;

use crate::{Folder, json, stdout};

#[test]
fn a_language_model_is_exported_at_each_size() {
    let folder = Folder::new();
    let report = json(&mut folder.frit("export tiny.gguf --to stablehlo -o out --dim tokens=4,1 --context 8"));
    let shapes = [0, 1].map(|at| &report["signatures"][at]["inputs"][0]["shape"]);
    assert_eq!(shapes, [&json!([1, 4]), &json!([1, 1])]);

    let printed = stdout(&mut folder.frit("export tiny --quant q4_0 --to coreml --precision f16 -o tiny.mlpackage"));
    assert!(printed.starts_with("main(input_ids: i32[1, 1], past: i32[1]"), "{printed}");
    assert!(folder.path("tiny.mlpackage/Manifest.json").exists());
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let folder = Folder::new();
    for (flags, status, cause) in [
        ("--to onnx -o out", 2, "stablehlo"),
        ("--to stablehlo -o out --dim tokens", 2, "NAME=SIZE"),
        ("--to stablehlo -o out --dim token=4", 1, "did you mean 'tokens'"),
        ("--to stablehlo -o out --precision f16", 1, "only an export to Core ML"),
        ("--to c -o out", 1, "samples to calibrate on"),
        ("--to coreml -o out", 1, ".mlpackage"),
        ("--to stablehlo -o tiny", 1, "tiny"),
    ] {
        let failed = folder.frit(&format!("export tiny {flags}")).assert().code(status);
        let message = String::from_utf8_lossy(&failed.get_output().stderr);
        assert!(message.contains(cause), "{flags}: {message}");
    }
    assert!(!folder.path("out").exists() && folder.path("tiny/config.json").exists());
}
