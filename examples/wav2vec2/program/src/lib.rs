//! Transcribes with wav2vec 2.0. The package's function rates each letter in each frame, and this finds the text.

mod search;

use std::collections::BTreeMap;

use frit_guest::{Outcome, Output, Request, Tensor, file, give, listen, option, run};

frit_guest::program!(transcribe);

/// Attention takes time with the square of the length, so a recording is heard in pieces of up to so many seconds.
const LONGEST: usize = 30;
/// A piece that has another after it ends at the quietest moment from this second on.
const SHORTEST: usize = 20;
/// The samples that the model needs for one frame.
const FRAME: usize = 400;
/// As with Whisper, the default gives the text that `transformers` does.
const DEFAULT_BEAMS: usize = 1;
const MAX_BEAMS: usize = 64;

fn transcribe(request: Request) -> Outcome {
    let Request::Transcribe { rate, .. } = request else { return Err("it only transcribes".into()) };
    let (rate, beams) = (rate as usize, option("beams").unwrap_or(DEFAULT_BEAMS));
    if !(1..=MAX_BEAMS).contains(&beams) {
        return Err(format!("a search takes 1 to {MAX_BEAMS} beams, not {beams}").into());
    }
    if let Some(language) = option::<String>("language").filter(|code| !code.eq_ignore_ascii_case("en")) {
        return Err(format!("the model knows only English (en), not '{language}'").into());
    }
    let ids: BTreeMap<String, usize> = serde_json::from_slice(&file("vocab.json").to_vec())?;
    let blank = *ids.get("<pad>").ok_or("vocab.json has no <pad>")?;
    let letters = BTreeMap::from_iter(ids.iter().map(|(letter, &id)| (id, if letter == "|" { " " } else { letter })));

    let (mut samples, mut done) = (Vec::<f32>::new(), 0);
    loop {
        samples.extend(listen(LONGEST * rate + 1 - samples.len()).to_vec::<f32>());
        let len =
            if samples.len() > LONGEST * rate { pause(&samples, SHORTEST * rate, rate / 5) } else { samples.len() };
        if len < FRAME {
            return Ok(());
        }
        let scores = &run("acoustic", [("samples", &Tensor::new(&[1, len], &samples[..len]))])["logprobs"];
        let best = search::likeliest(&scores.to_vec(), letters.len(), blank, beams);
        let text: String = best.iter().map(|id| letters[id]).collect();
        give(Output::segment(done as f64 / rate as f64, (done + len) as f64 / rate as f64, text));
        samples.drain(..len);
        done += len;
    }
}

/// The middle of the quietest stretch of `width` samples from `start` on.
fn pause(samples: &[f32], start: usize, width: usize) -> usize {
    let energies = samples[start..].chunks_exact(width).map(|stretch| stretch.iter().map(|it| it * it).sum::<f32>());
    let quietest = energies.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(0, |(index, _)| index);
    start + quietest * width + width / 2
}
