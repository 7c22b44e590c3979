//! A voice with Piper's inputs, whose sound is eight samples for each id.

use std::path::{Path, PathBuf};

use frit_ir::{DType, Tensor};
use serde_json::{Value, json};

use super::onnx::Onnx;
use crate::Noise;

/// Writes `voice.onnx` and its settings, with `changes` in the place of the usual ones, and gives its path.
pub fn write(folder: &Path, changes: &Value) -> PathBuf {
    let noise = &mut Noise::new(3);
    let graph = Onnx::new()
        .input("input", DType::I64, "1 phonemes")
        .input("input_lengths", DType::I64, "1")
        .input("scales", DType::F32, "3")
        .input("sid", DType::I64, "1")
        .weight("phonemes", noise.floats(&[16, 4]))
        .weight("speakers", noise.floats(&[2, 4]))
        .weight("up", noise.floats(&[4, 1, 16]))
        .weight("first", Tensor::scalar(0i64))
        .weight("second", Tensor::scalar(1i64))
        .weight("zero", Tensor::scalar(0f32))
        .weight("one", Tensor::scalar(1f32));
    let graph =
        graph.nodes("noise = Gather scales first; length = Gather scales second; n = Gather input_lengths first");
    let graph =
        graph.nodes("count = Cast n").int("to", 1).nodes("total = Mul count length; frames = Range zero total one");
    let graph = graph.nodes("at = Div frames length; places = Cast at").int("to", 7);
    let graph = graph.nodes("ids = Gather input places").int("axis", 1);
    let graph = graph.nodes("a = Gather phonemes ids; b = Gather speakers sid; c = Add a b; d = Transpose c");
    let graph = graph.ints("perm", &[0, 2, 1]).nodes("e = RandomNormalLike d; f = Mul e noise; g = Add d f");
    let graph = graph.nodes("h = ConvTranspose g up").ints("strides", &[8]).ints("pads", &[4, 4]);
    let path = folder.join("voice.onnx");
    std::fs::write(&path, graph.nodes("output = Tanh h").outputs("output").to_bytes(15)).expect("a written file");

    let phonemes = ["_", "^", "$", " ", ",", ".", "a", "c", "h", "ɪ", "\u{327}", "aɪ"];
    let mut settings = json!({
        "audio": {"sample_rate": 16000},
        "espeak": {"voice": "en-us"},
        "num_speakers": 2,
        "speaker_id_map": {"low": 0, "high": 1},
        "phoneme_id_map": Value::from_iter(phonemes.into_iter().zip(0..).map(|(phoneme, id)| (phoneme, [id]))),
    });
    for (key, value) in changes.as_object().into_iter().flatten() {
        settings[key] = value.clone();
    }
    std::fs::write(folder.join("voice.onnx.json"), settings.to_string()).expect("a written file");
    path
}
