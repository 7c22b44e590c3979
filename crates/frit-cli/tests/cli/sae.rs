//! Sparse autoencoders, from their names to their features.

use crate::{Folder, json, stdout};

#[test]
fn an_autoencoder_is_trained_on_a_listed_value_and_spliced_in() {
    let folder = Folder::new();
    folder.input("input_ids", &[2, 3], &[5, 6, 7, 8, 9, 10]);
    let values = stdout(&mut folder.frit("inspect tiny --values"));
    assert!(values.lines().any(|line| line.starts_with("layer0 ") && line.ends_with("f32[tokens, 96]")), "{values}");
    json(&mut folder.frit("train tiny --data in.safetensors --sae layer0 --sae-features 40 --steps 2 -o sae.frit"));
    let outputs = stdout(&mut folder.frit("run tiny.gguf --sae sae.frit --sae-output -i in.safetensors"));
    assert!(outputs.starts_with("features: f32[2, 3, 40]\nlogits:"), "{outputs}");
    let generate = |flags: &str| json(&mut folder.frit(&format!("generate tiny hello --max-tokens 8{flags}")));
    assert_ne!(generate(" --sae sae.frit")["ids"], generate("")["ids"]);

    stdout(&mut folder.frit("inspect sae.frit --save-weights sae.safetensors"));
    let weights = frit::tensors::read_safetensors(folder.path("sae.safetensors")).unwrap();
    assert_eq!(weights["sae.decoder"].shape(), [40, 96]);
    folder.frit("inspect tiny --save-weights tiny/model.safetensors").assert().code(1);
}
