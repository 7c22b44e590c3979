use frit_testing::models::{Llama, write_safetensors};

use crate::errors::assert_fails;
use crate::{Folder, json, stdout};

fn said(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn every_kind_of_device_is_listed() {
    let folder = Folder::new();
    // A driver may have things of its own to say on standard error.
    let [text, list] = ["devices", "devices --json"].map(|it| folder.frit(it).assert().success().get_output().clone());
    assert!(said(&text.stdout).contains("untested on hardware"));
    let list: Vec<serde_json::Value> = serde_json::from_slice(&list.stdout).unwrap();
    for kind in ["cpu", "wgpu", "cuda"] {
        let entry = list.iter().find(|entry| entry["device"].as_str().unwrap().starts_with(kind)).unwrap();
        assert_eq!(entry["tested_on_hardware"], kind == "cpu");
        assert_eq!(entry["unavailable"].is_string(), entry["name"] == "", "{entry}");
    }
}

#[test]
fn a_named_device_is_never_ignored() {
    let folder = Folder::new();
    assert_fails(&mut folder.frit("generate tiny hello --device CUDA:99"), &["cuda:99 is unavailable"]);
    assert_fails(&mut folder.frit("bake tiny -o tiny.frit --device wgpu"), &["only on the CPU"]);
    assert_fails(&mut folder.frit("debug tiny --device auto"), &["name the device"]);
    for (name, part) in [("cdua", "did you mean 'cuda'"), ("cpu:1", "takes no number"), ("wgpu:x", "as in cuda:1")] {
        let run = folder.frit(&format!("generate tiny hello --device {name}")).assert().code(2);
        assert!(said(&run.get_output().stderr).contains(part), "{run}");
    }
}

#[test]
fn auto_says_what_it_chose() {
    let folder = Folder::new();
    let mut command = folder.frit("generate tiny hello --max-tokens 2 --device auto");
    let run = command.env("XDG_CACHE_HOME", folder.path("cache")).assert().success();
    assert!(said(&run.get_output().stderr).contains("chose "), "{run}");
}

#[test]
fn debug_names_what_is_not_finite() {
    let folder = Folder::new();
    assert!(stdout(&mut folder.frit("debug tiny hello")).starts_with("cpu agrees with the interpreter"));
    folder.input("input_ids", &[2, 2], &[1, 2, 3, 4]);
    assert!(json(&mut folder.frit("debug tiny.gguf -i in.safetensors"))["fault"].is_null());

    let mut parameters = Llama::default().parameters();
    parameters.get_mut("model.norm.weight").unwrap().values[0] = f32::NAN;
    write_safetensors(&folder.path("tiny/model.safetensors"), &parameters);
    let run = folder.frit("debug tiny --tokens 2").assert().code(1);
    let report = said(&run.get_output().stdout);
    assert!(report.starts_with("rms_norm") && report.contains("is not finite, on the reference too"), "{report}");
}
