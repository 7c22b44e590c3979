//! A token's logits are the same bits however it is reached.

use frit::{GenerateOptions, KvType, Model, ModelOptions, Quant, Tensor};
use frit_testing::models::Llama;

use crate::{Checkpoint, tokens};

/// More than a chunk, and many pages and spans of keys.
const LEN: usize = 650;

pub fn logits(model: &Model, sequences: &[&[u32]], chunk: Option<usize>) -> Vec<u32> {
    let ids = sequences.concat().into_iter().map(i64::from).collect();
    let inputs = [("input_ids", Tensor::new(&[sequences.len(), sequences[0].len()], ids).unwrap())];
    let outputs = match chunk {
        Some(chunk) => model.run_in_chunks(inputs, chunk),
        None => model.run(inputs),
    };
    outputs.unwrap()["logits"].values::<f32>().unwrap().iter().map(|logit| logit.to_bits()).collect()
}

#[track_caller]
pub fn assert_same(got: &[u32], expected: &[u32], how: &str) {
    assert_eq!(got.len(), expected.len(), "{how}");
    let token = got.iter().zip(expected).position(|(a, b)| a != b).map(|at| at / Llama::VOCAB);
    assert_eq!(token, None, "the first token that differs, {how}");
}

fn one_answer(options: ModelOptions) {
    let checkpoint = Checkpoint::endless();
    let (model, ids) = (checkpoint.open(options.clone().threads(1)), tokens(1, LEN));
    let expected = logits(&model, &[&ids], None);
    assert_ne!(expected[..Llama::VOCAB], expected[Llama::VOCAB..2 * Llama::VOCAB]);

    for chunk in [1, 3, 33, LEN] {
        assert_same(&logits(&model, &[&ids], Some(chunk)), &expected, &format!("in chunks of {chunk}"));
    }
    for threads in [2, 3] {
        let model = checkpoint.open(options.clone().threads(threads));
        for chunk in [None, Some(1)] {
            assert_same(&logits(&model, &[&ids], chunk), &expected, &format!("on {threads} threads, chunk {chunk:?}"));
        }
    }
    let other = tokens(2, LEN);
    for chunk in [None, Some(1)] {
        let batch = logits(&model, &[&other, &ids], chunk);
        assert_same(&batch[expected.len()..], &expected, &format!("in a batch, chunk {chunk:?}"));
    }
    // More sequences than go in one step.
    let crowd = logits(&model, &[&ids[..3]; 70], Some(1));
    assert_same(&crowd, &expected[..3 * Llama::VOCAB].repeat(70), "in a large batch");

    // Each prompt goes on from what those before it left, at another place in a page.
    let greedy = GenerateOptions::default().max_tokens(1);
    for (len, cached) in [(130, 0), (601, 130), (LEN, 601), (200, 199), (LEN - 1, LEN - 2)] {
        let mut generation = model.generate_from_ids(&ids[..len], &greedy).unwrap();
        generation.text().unwrap();
        let row = expected[(len - 1) * Llama::VOCAB..][..Llama::VOCAB].iter().map(|&bits| f32::from_bits(bits));
        let best = row.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0;
        assert_eq!((generation.cached_tokens(), generation.ids()), (cached, &[best as u32][..]));
    }
    // Another ending writes into a copy of a shared page.
    let (prompt, sampled) = ([&ids[..603], &other[..20]].concat(), greedy.max_tokens(30).temperature(1.0).seed(3));
    let [warm, cold] = [model, checkpoint.open(options)].map(|model| {
        let mut generation = model.generate_from_ids(&prompt, &sampled).unwrap();
        (generation.text().unwrap(), generation.cached_tokens())
    });
    assert_eq!((warm.0, warm.1, cold.1), (cold.0, 603, 0));
}

#[test]
fn with_float_weights() {
    one_answer(ModelOptions::default());
}

#[test]
fn with_8_bit_weights_and_an_exact_cache() {
    one_answer(ModelOptions::default().quant(Quant::Q8_0).kv(KvType::F32));
}

#[test]
fn with_4_bit_weights() {
    one_answer(ModelOptions::default().quant("Q4_0".parse().unwrap()));
}
