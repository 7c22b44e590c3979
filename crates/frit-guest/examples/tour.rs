//! One program for all seven tasks, which between them make most kinds of call. `oracles/test_programs.py` packages it.

use frit_guest::{Cache, Message, Outcome, Output, Request, Tensor, ask, give};

frit_guest::program!(answer);

const RATE: u32 = 8000;

fn answer(request: Request) -> Outcome {
    match request {
        Request::Run { inputs, .. } => {
            let x = inputs.get("x").ok_or("the input 'x' is missing")?;
            give(Output::Tensors(frit_guest::run("double", [("x", x)])));
        }
        Request::Generate { .. } => look_ahead(),
        Request::Chat { mut messages, max_tokens, .. } => {
            let rules = String::from_utf8(frit_guest::file("rules.txt").to_vec())?;
            messages.insert(0, Message::new("system", rules));
            ask(Request::chat(messages, max_tokens)).for_each(give);
        }
        Request::Embed { texts, .. } => texts.iter().for_each(|text| give(Output::Vector(bag_of_tokens(text)))),
        Request::Rerank { query, texts, .. } => {
            let mut vectors = ask(Request::embed([vec![query], texts].concat())).map(|output| match output {
                Output::Vector(vector) => vector.to_vec::<f32>(),
                other => unreachable!("embed gave {other:?}"),
            });
            let query = vectors.next().ok_or("the query has no vector")?;
            vectors.for_each(|text| give(Output::Score(text.iter().zip(&query).map(|(a, b)| a * b).sum())));
        }
        Request::Speak { text, .. } => beep(&frit_guest::tokenize_plain(&text)),
        Request::Transcribe { .. } => hear_beeps(),
        _ => return Err("this task is new to the program".into()),
    }
    Ok(())
}

/// Samples as frit does, but steps a fork, as a search would that might take the token back.
fn look_ahead() {
    let mut cache = Cache::new("step");
    let mut logits = cache.step(&frit_guest::prompt(), 1);
    loop {
        let id = frit_guest::sample(&logits, 0);
        give(Output::Token(id));
        cache = cache.fork();
        logits = cache.step(&[id], 1);
    }
}

/// The sum of the tokens' rows in a table, of which only those rows are read.
fn bag_of_tokens(text: &str) -> Tensor {
    let table = frit_guest::weight("table");
    let width = table.shape()[1];
    let mut sum = vec![0.0; width];
    for id in frit_guest::tokenize(text) {
        let row = table.read::<f32>(id as usize * width..(id as usize + 1) * width);
        sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
    Tensor::new(&[width], &sum)
}

/// A tenth of a second for each token, whose id is the level in 16 bits.
fn beep(ids: &[u32]) {
    for &id in ids {
        let samples = vec![id as f32 / 32767.0; RATE as usize / 10];
        give(Output::sound(Tensor::new(&[samples.len()], &samples), RATE));
    }
}

fn hear_beeps() {
    let beeps = std::iter::repeat_with(|| frit_guest::listen(RATE as usize / 10).to_vec::<f32>());
    let ids = Vec::from_iter(beeps.map_while(|beep| Some((beep.first()? * 32767.0).round() as u32)));
    give(Output::segment(0.0, ids.len() as f64 / 10.0, frit_guest::detokenize(&ids)));
}
