//! Experts, recurrent state, windows and tables of positions keep the promises that Llama keeps.

use frit::{BakeOptions, ErrorKind, GenerateOptions, Message, Model, ModelOptions, Quant};
use frit_testing::models::{Variant, write_safetensors};

use crate::one_answer::{assert_same, logits};
use crate::{Checkpoint, assert_fails, tokens};

#[test]
fn logits_are_the_same_bits_in_any_chunks_batch_and_threads() {
    let (ids, other) = (tokens(1, 150), tokens(2, 150));
    for variant in Variant::ALL {
        for options in [ModelOptions::default(), ModelOptions::default().quant(Quant::Q8_0)] {
            let checkpoint = Checkpoint::of(variant);
            let [alone, threaded] = [1, 3].map(|threads| checkpoint.open(options.clone().threads(threads)));
            let expected = logits(&alone, &[&ids], None);
            for (model, chunk) in [(&alone, Some(1)), (&alone, Some(33)), (&threaded, None), (&threaded, Some(2))] {
                let how = format!("{variant:?}, chunk {chunk:?}");
                assert_same(&logits(model, &[&ids], chunk), &expected, &how);
                assert_same(&logits(model, &[&other, &ids], chunk)[expected.len()..], &expected, &how);
            }
        }
    }
}

#[test]
fn a_baked_file_gives_the_bits_of_its_source() {
    for variant in Variant::ALL {
        let (checkpoint, ids) = (Checkpoint::of(variant), tokens(1, 20));
        let path = checkpoint.0.path().join("baked.frit");
        let quantized = (BakeOptions::default().quant(Quant::Q8_0), ModelOptions::default().quant(Quant::Q8_0));
        for (baking, opening) in [Default::default(), quantized] {
            frit::bake(&checkpoint.0, &path, &baking).unwrap();
            let models = [Model::open(&path, &ModelOptions::default()).unwrap(), checkpoint.open(opening)];
            let [baked, source] = models.map(|model| logits(&model, &[&ids], None));
            assert_same(&baked, &source, &format!("{variant:?}"));
        }
    }
}

#[test]
fn a_recurrent_model_goes_on_as_if_it_had_started_cold() {
    let checkpoint = Checkpoint::of(Variant::Hybrid);
    let (warm, options) = (checkpoint.model(), GenerateOptions::default().max_tokens(12).temperature(1.0).seed(3));
    let reply = warm.chat("hello", &options).unwrap().text().unwrap();
    let turns = [Message::user("hello"), Message::assistant(reply), Message::user("more")];
    let [second, cold] = [&warm, &checkpoint.model()].map(|it| it.chat(turns.clone(), &options).unwrap().text());
    assert_eq!(second.unwrap(), cold.unwrap());

    // A prompt that goes on from all that the state has seen keeps it; one that turns off earlier cannot.
    let mut first = warm.generate_from_ids(&tokens(1, 30), &options).unwrap();
    first.text().unwrap();
    let longer = [&tokens(1, 30), first.ids(), &tokens(2, 5)].concat();
    drop(first);
    for (prompt, is_kept) in [(longer, true), ([tokens(1, 20), tokens(3, 5)].concat(), false)] {
        let [warm, cold] = [&warm, &checkpoint.model()].map(|model| {
            let mut generation = model.generate_from_ids(&prompt, &options).unwrap();
            (generation.text().unwrap(), generation.cached_tokens())
        });
        assert_eq!((warm.0, warm.1 > 30), (cold.0, is_kept));
    }
}

/// Only norms read the residual stream, so its size changes nothing, unless it overflows.
#[test]
fn activations_near_800_000_stay_exact() {
    let mut config = Variant::Gemma.config();
    config["rms_norm_eps"] = 1e-12.into();
    let [small, large] = [1.0, 800_000.0].map(|scale| {
        let mut parameters = Variant::Gemma.parameters();
        for (name, parameter) in &mut parameters {
            if name.contains("embed_tokens") || name.contains(".post_") {
                let offset = if name.contains("norm") { 1.0 } else { 0.0 };
                parameter.values.iter_mut().for_each(|value| *value = (*value + offset) * scale - offset);
            }
        }
        let checkpoint = Checkpoint::new().with("config.json", &config.to_string());
        write_safetensors(&checkpoint.0.path().join("model.safetensors"), &parameters);
        logits(&checkpoint.model(), &[&tokens(1, 20)], None).into_iter().map(f32::from_bits).collect::<Vec<_>>()
    });
    assert!(small.iter().any(|logit| logit.abs() > 1.0));
    assert!(small.iter().zip(&large).all(|(small, large)| (small - large).abs() < 0.01));
}

#[test]
fn a_longer_context_cannot_outrun_the_table_of_positions() {
    let model = Checkpoint::of(Variant::Gpt2).open(ModelOptions::default().context(500));
    let generate = |len| model.generate_from_ids(&tokens(1, len), &GenerateOptions::default().max_tokens(1))?.text();
    generate(400).unwrap();
    assert_fails(generate(401), ErrorKind::Input, "position embedding");
}
