//! Transcribing with a random model, whose text means nothing.

use std::collections::BTreeMap;

use frit::{Audio, BakeOptions, Cancel, ErrorKind, KvType, Model, ModelOptions, Quant, TranscribeOptions, Transcript};
use frit_ir::{Op, Weight};
use frit_testing::models::Whisper;

use crate::{Checkpoint, assert_fails};

const RATE: u32 = 16_000;

fn checkpoint(whisper: Whisper) -> Checkpoint {
    let folder = tempfile::tempdir().unwrap();
    whisper.write_checkpoint(folder.path());
    Checkpoint(folder)
}

/// A tone that rises and falls.
fn siren(seconds: usize) -> Vec<f32> {
    let times = (0..seconds * RATE as usize).map(|at| at as f32 / RATE as f32);
    times.map(|time| 0.3 * (4000.0 * time + 900.0 * (3.0 * time).sin()).sin()).collect()
}

fn hear(model: &Model, samples: &[f32], options: TranscribeOptions) -> frit::Result<Transcript> {
    model.transcribe(Audio::from_samples(samples.to_vec(), RATE)?, &options)
}

#[test]
fn a_long_recording_gives_segments_in_order_on_any_number_of_threads() {
    let checkpoint = checkpoint(Whisper::default());
    let (one, three) = (checkpoint.model(), checkpoint.open(ModelOptions::default().threads(3)));
    for beams in [1, 3] {
        let [transcript, again] =
            [&one, &three].map(|it| hear(it, &siren(8), TranscribeOptions::default().beams(beams)).unwrap());
        assert_eq!(transcript, again);
        let times = Vec::from_iter(transcript.segments.iter().flat_map(|segment| [segment.start, segment.end]));
        assert!(times.is_sorted() && (5.0..=8.0).contains(times.last().unwrap()), "{times:?}");
        assert!(transcript.seconds == 8.0 && ["de", "en"].contains(&&*transcript.language), "{transcript:?}");
    }
}

#[test]
fn each_option_reaches_the_model_and_none_outlasts_its_call() {
    let (model, base) = (checkpoint(Whisper::default()).model(), || TranscribeOptions::default().language("en"));
    let text = |options| hear(&model, &siren(5), options).unwrap().text;
    let plain = text(base());
    for options in [base().language("DE"), base().translate(true), base().beams(4), base().prompt("hello".repeat(99))] {
        assert_ne!(text(options.clone()), plain, "{options:?}");
    }
    assert_eq!(text(base()), plain);
}

#[test]
fn silence_gives_no_text_and_delays_what_follows_it() {
    let model = checkpoint(Whisper::default()).model();
    for seconds in [0, 1, 10] {
        let transcript = hear(&model, &vec![1e-4; seconds * RATE as usize], TranscribeOptions::default()).unwrap();
        assert_eq!((&*transcript.text, transcript.segments.len(), transcript.seconds), ("", 0, seconds as f64));
    }
    let late = [vec![0.0; 7 * RATE as usize], siren(2)].concat();
    let start = hear(&model, &late, TranscribeOptions::default()).unwrap().segments[0].start;
    assert!((6.9..9.0).contains(&start), "{start}");
}

#[test]
fn a_baked_file_says_the_same_and_keeps_its_spectrogram_exact() {
    let checkpoint = checkpoint(Whisper { mel_bins: 128, is_multilingual: false });
    let (folder, out) = (checkpoint.0.path(), checkpoint.0.path().join("baked.frit"));
    let report = frit::bake(folder, &out, &BakeOptions::default().quant(Quant::Q8_0)).unwrap();
    assert!(report.fidelity.is_none());
    let options = || ModelOptions::default().kv(KvType::Q8);
    let [baked, opened] = [Model::open(&out, &options()).unwrap(), checkpoint.open(options().quant(Quant::Q8_0))]
        .map(|model| hear(&model, &siren(4), TranscribeOptions::default()).unwrap());
    assert!(baked == opened && baked.language == "en" && !baked.text.is_empty(), "{baked:?} {opened:?}");

    let package = frit_package::open(&out, None).unwrap();
    let encoder = package.function("listen").unwrap().bind(&package.weights).unwrap();
    let is_rounded: BTreeMap<_, _> = (encoder.nodes().iter())
        .filter_map(|node| match &node.op {
            Op::Constant { value: Weight::Packed(weight) } => Some((weight.rows(), weight.format().is_integer())),
            _ => None,
        })
        .collect();
    // The waves, the filters, and an MLP.
    assert_eq!([402, 128, 96].map(|rows| is_rounded[&rows]), [false, false, true]);
    let calibrated = BakeOptions::default().quant(Quant::Q8_0).calibrate([folder.join("config.json")]);
    assert_fails(frit::bake(folder, &out, &calibrated), ErrorKind::Unsupported, "transcribes");
}

#[test]
fn what_a_model_cannot_do_is_refused() {
    let english = checkpoint(Whisper { is_multilingual: false, ..Whisper::default() });
    let (model, options, cancel) = (english.model(), TranscribeOptions::default, Cancel::default());
    cancel.cancel();
    for (options, part) in [
        (options().language("de"), "language 'de'"),
        (options().language("english"), "give a code"),
        (options().translate(true), "cannot translate"),
        (options().beams(0), "from 1 to 64"),
    ] {
        assert_fails(hear(&model, &siren(1), options), ErrorKind::Input, part);
    }
    assert_fails(hear(&model, &siren(1), options().cancel(cancel)), ErrorKind::Cancelled, "cancelled");
    assert_fails(hear(&Checkpoint::new().model(), &siren(1), options()), ErrorKind::Unsupported, "cannot transcribe");
    assert_eq!(model.tasks(), ["transcribe"]);
    let dithered = english.with("preprocessor_config.json", r#"{"chunk_length": 3, "dither": 0.1}"#);
    assert_fails(Model::open(&dithered.0, &ModelOptions::default()), ErrorKind::Unsupported, "dither");
}
