use frit::{BakeOptions, DType, ErrorKind, Model, ModelOptions, Result, SpeakOptions, Tensor};
use frit_testing::models::{onnx::Onnx, piper};
use serde_json::{Value, json};

use crate::{Checkpoint, assert_fails};

fn open(changes: &Value) -> Result<Model> {
    Model::open(piper::write(tempfile::tempdir().unwrap().path(), changes), &ModelOptions::default())
}

fn phonemes() -> SpeakOptions {
    SpeakOptions::default().phonemes(true).seed(1)
}

fn sound(model: &Model, text: &str, options: &SpeakOptions) -> Vec<Vec<f32>> {
    model.speak(text, options).unwrap().collect::<Result<_>>().unwrap()
}

fn ids(model: &Model, text: &str) -> Vec<Vec<i64>> {
    model.speak(text, &phonemes()).unwrap().sentences().map(|sentence| sentence.unwrap().ids).collect()
}

#[test]
fn phonemes_become_ids_as_in_piper() {
    let model = open(&json!({})).unwrap();
    assert_eq!(ids(&model, "\u{feff}aɪ\r\n\r\nç.\r\n"), [&[1, 0, 6, 0, 9, 0, 2][..], &[1, 0, 7, 0, 10, 0, 5, 0, 2]]);
    assert_eq!(ids(&open(&json!({"vowel_clusters": [["a", "ɪ"]]})).unwrap(), "aɪa"), [[1, 0, 11, 0, 6, 0, 2]]);

    let mut speech = model.speak("aθa", &phonemes()).unwrap();
    assert_eq!((speech.next().unwrap().unwrap().len(), speech.missing()), (7 * 8, vec!['θ']));

    // Neither needs espeak-ng.
    let usual = SpeakOptions::default().seed(1);
    assert_eq!(sound(&model, "[[ ha ]]", &usual), sound(&model, "ha", &phonemes()));
    assert_eq!(sound(&open(&json!({"phoneme_type": "text"})).unwrap(), "ha", &usual), sound(&model, "ha", &phonemes()));
}

#[test]
fn each_option_changes_the_sound() {
    let model = open(&json!({})).unwrap();
    let say = |options: SpeakOptions| sound(&model, "a\na", &options);
    let usual = say(phonemes());
    assert_eq!(usual, say(phonemes()));
    assert_ne!(usual[0], usual[1]);
    assert_ne!(usual, say(phonemes().seed(2)));
    assert_eq!(say(phonemes().noise(0.0)), say(phonemes().noise(0.0).seed(2)));
    assert_eq!(say(phonemes().speed(0.5))[0].len(), 2 * usual[0].len());
    assert_eq!(usual, say(phonemes().speaker("low")));
    assert_ne!(usual, say(phonemes().speaker("high")));
    assert_eq!(say(phonemes().speaker("1")), say(phonemes().speaker("high")));
}

#[test]
fn a_long_sentence_comes_in_pieces_that_end_with_words() {
    let (model, text) = (open(&json!({})).unwrap(), "haɪ aha, ".repeat(150) + &"a".repeat(450));
    let mut speech = model.speak(&text, &phonemes()).unwrap();
    let pieces = Vec::from_iter(speech.sentences().map(|sentence| sentence.unwrap().phonemes));
    assert!(pieces.iter().all(|piece| piece.chars().count() <= 300));
    assert!(pieces[..3].iter().all(|piece| piece.ends_with(", ")));
    assert_eq!(pieces.concat(), text);
}

#[test]
fn a_baked_voice_is_one_file_with_the_same_sound() {
    let folder = tempfile::tempdir().unwrap();
    let (source, baked) = (piper::write(folder.path(), &json!({})), folder.path().join("voice.frit"));
    frit::bake(&source, &baked, &BakeOptions::default()).unwrap();
    let [source, baked] = [source, baked].map(|path| Model::open(path, &ModelOptions::default()).unwrap());
    assert_eq!(baked.tasks(), ["speak", "run"]);

    let path = folder.path().join("out.wav");
    assert_eq!(baked.speak("ha\na", &phonemes()).unwrap().save(&path).unwrap(), (7.0 + 5.0) * 8.0 / 16000.0);
    assert_eq!(std::fs::read(path).unwrap(), source.speak("ha\na", &phonemes()).unwrap().to_wav().unwrap());
}

#[test]
fn what_cannot_be_spoken_is_refused() {
    let model = open(&json!({})).unwrap();
    for (text, options, part) in [
        (" \n", phonemes(), "nothing that the voice can say"),
        ("θ", phonemes(), "lacks {'θ'}"),
        ("a", phonemes().speed(0.0), "speed is 0"),
        ("a", phonemes().noise(f32::NAN), "noise is NaN"),
        ("a", phonemes().speaker("2"), "speaker '2'"),
        ("a", phonemes().speaker("hihg"), "high"),
    ] {
        assert_fails(model.speak(text, &options), ErrorKind::Input, part);
    }
    assert_fails(Checkpoint::new().model().speak("a", &phonemes()), ErrorKind::Unsupported, "cannot speak");

    for name in ["--path=x", "../en", "gmw/en", "en us", ""] {
        assert_fails(open(&json!({"espeak": {"voice": name}})), ErrorKind::Format, "not the name of a language");
    }
    assert_fails(open(&json!({"phoneme_id_map": {"a": [1]}})), ErrorKind::Format, "'^' has no id");
    assert_fails(open(&json!({"default_speaker_id": 2})), ErrorKind::Format, "no speaker 2");
    assert_fails(open(&json!({"phoneme_type": "pinyin"})), ErrorKind::Unsupported, "phoneme_type");
    assert_fails(open(&json!({"phoneme_map": {"c": ["k"]}})), ErrorKind::Unsupported, "phoneme_map");
}

#[test]
fn random_ops_give_independent_numbers_of_their_distribution() {
    const COUNT: usize = 40_000;
    let graph = Onnx::new().input("x", DType::F32, "n").nodes("a = RandomNormalLike x; b = RandomNormalLike x");
    let graph = graph.nodes("u = RandomUniform").ints("shape", &[COUNT as i64]).outputs("a b u");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("random.onnx"), graph.to_bytes(15)).unwrap();
    let model = Model::open(folder.path().join("random.onnx"), &ModelOptions::default()).unwrap();
    let [outputs, others] = [0i64, 1 << 32].map(|seed| {
        model.run([("x", Tensor::vector(vec![0f32; COUNT])), ("random_seed", Tensor::scalar(seed))]).unwrap()
    });
    let [a, b, u, c] = [&outputs["a"], &outputs["b"], &outputs["u"], &others["a"]].map(|x| x.values::<f32>().unwrap());
    let mean = |term: &dyn Fn(usize) -> f32| (1..COUNT).map(|at| f64::from(term(at))).sum::<f64>() / COUNT as f64;
    let moments = [
        (mean(&|at| a[at]), 0.0),
        (mean(&|at| a[at].powi(2)), 1.0),
        (mean(&|at| a[at].powi(4) / 3.0) / 3.0, 1.0 / 3.0),
        (mean(&|at| a[at] * a[at - 1]), 0.0),
        (mean(&|at| a[at] * b[at]), 0.0),
        (mean(&|at| a[at] * c[at]), 0.0),
        (mean(&|at| u[at]), 0.5),
        (mean(&|at| u[at].powi(2)), 1.0 / 3.0),
    ];
    assert!(moments.iter().all(|(found, wanted)| (found - wanted).abs() < 0.025), "{moments:?}");
}
