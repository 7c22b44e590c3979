use frit_testing::models::piper;

use crate::{Folder, json};

#[test]
fn phonemes_are_spoken_without_espeak_and_text_says_what_to_install() {
    let folder = Folder::new();
    piper::write(&folder.path(""), &serde_json::json!({}));
    let speak = |arguments: &str| {
        let mut command = folder.frit(&format!("speak voice.onnx --seed 1 {arguments}"));
        command.env("PATH", folder.path("empty"));
        command
    };
    assert_eq!(json(speak("--phonemes -o a.wav").write_stdin("ha\n"))["seconds"], 7.0 * 8.0 / 16000.0);
    let piped = speak("hθa --phonemes -o -").output().unwrap();
    assert!(String::from_utf8_lossy(&piped.stderr).contains("lacks the phoneme 'θ'"));
    assert_eq!(piped.stdout[44..], std::fs::read(folder.path("a.wav")).unwrap()[44..]);

    let failed = speak("Hello -o b.wav").assert().failure();
    assert!(String::from_utf8_lossy(&failed.get_output().stderr).contains("apt install espeak-ng"));
    assert!(!folder.path("b.wav").exists());
}
