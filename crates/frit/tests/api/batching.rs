//! Sharing steps, prefixes and memory, and guessing ahead: none of them changes a bit.

use frit::{
    BakeOptions, Batch, ErrorKind, Finish, GenerateOptions, Model, ModelOptions, Quant, Reply, Tensor, tensors,
};
use frit_testing::models::{Llama, Variant};

use crate::one_answer::logits;
use crate::{Checkpoint, assert_fails, tokens};

/// With attention alone, and with a recurrent state too.
pub fn both() -> [Checkpoint; 2] {
    [Checkpoint::endless(), Checkpoint::of(Variant::Hybrid)]
}

/// Log-probabilities make a comparison of replies one of logits.
pub fn greedy(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens).logprobs(2).speculate(false)
}

pub fn sampled(max_tokens: usize) -> GenerateOptions {
    greedy(max_tokens).temperature(1.0).seed(3)
}

pub fn reply(model: &Model, prompt: &[u32], options: &GenerateOptions) -> Reply {
    model.generate_from_ids(prompt, options).unwrap().reply().unwrap()
}

pub fn batch(model: &Model, prompts: &[Vec<u32>], options: &GenerateOptions) -> Batch {
    Batch::new(prompts.iter().map(|prompt| model.generate_from_ids(prompt, options).unwrap()).collect())
}

#[track_caller]
pub fn assert_as_alone(checkpoint: &Checkpoint, replies: &[Reply], options: &GenerateOptions) {
    for got in replies {
        let alone = reply(&checkpoint.model(), &got.prompt_ids, &options.clone().speculate(false));
        assert_eq!((&got.logprobs, &got.text, got.finish), (&alone.logprobs, &alone.text, alone.finish));
    }
}

#[test]
fn a_batch_of_any_size_shares_its_steps() {
    for checkpoint in both() {
        let prompts: Vec<_> = (0..33).map(|seed| tokens(seed, 1 + seed % 5)).collect();
        let alone: Vec<_> = prompts.iter().map(|prompt| reply(&checkpoint.model(), prompt, &sampled(12))).collect();
        for (count, rounds) in [(8, 1), (31, 1), (32, 1), (33, 2)] {
            let model = checkpoint.model();
            let replies = batch(&model, &prompts[..count], &sampled(12)).replies().unwrap();
            assert!(replies.iter().zip(&alone).all(|(got, alone)| got.logprobs == alone.logprobs), "{count}");
            let activity = model.activity().unwrap();
            assert_eq!((activity.running, activity.waiting, activity.generated_tokens), (0, 0, 12 * count as u64));
            assert!(activity.steps <= 15 * rounds, "{activity:?}");
        }
    }
}

#[test]
fn texts_in_a_batch_keep_their_order_and_a_bad_one_is_named() {
    let model = Checkpoint::endless().model();
    let texts = |replies: Vec<Reply>| replies.into_iter().map(|reply| reply.text).collect::<Vec<_>>();
    let alone = ["a", "hello"].map(|prompt| model.generate(prompt, &sampled(9)).unwrap().text().unwrap());
    assert_eq!(texts(model.generate_batch(&["a", "hello"], &sampled(9)).unwrap()), alone);
    assert_fails(model.generate_batch(&["a", ""], &sampled(9)), ErrorKind::Input, "prompt 1: the prompt has no tokens");
}

#[test]
fn a_long_prompt_lets_a_reply_go_on_and_a_short_one_pass() {
    let checkpoint = Checkpoint::endless();
    let model = checkpoint.model();
    let mut first = model.generate_from_ids(&tokens(1, 3), &sampled(200)).unwrap();
    first.next().unwrap().unwrap();
    let start = |seed, len| model.generate_from_ids(&tokens(seed, len), &sampled(1)).unwrap();
    let (mut batch, mut ends) = (Batch::new(vec![first, start(2, 900), start(3, 40)]), Vec::new());
    while ends.len() < 2 {
        let (index, piece) = batch.next().unwrap();
        ends.extend(piece.unwrap().is_none().then(|| (index, batch.generations()[0].ids().len())));
    }
    assert!(matches!(ends[..], [(2, ..5), (1, 15..20)]), "{ends:?}");
}

#[test]
fn a_generation_that_is_not_read_pauses_and_one_that_is_dropped_leaves() {
    let checkpoint = Checkpoint::endless();
    let model = checkpoint.open(ModelOptions::default().threads(1).max_batch(1));
    let [mut unread, mut dropped] = [1, 2].map(|seed| model.generate_from_ids(&tokens(seed, 5), &sampled(99)).unwrap());
    let opening = [&mut unread, &mut dropped].map(|generation| generation.next().unwrap().unwrap());
    drop(dropped);
    assert_eq!(model.activity().map(|activity| activity.running + activity.waiting), Some(1));

    assert_as_alone(&checkpoint, &[reply(&model, &tokens(3, 5), &sampled(60))], &sampled(60));
    assert!(model.activity().unwrap().generated_tokens < 100);
    assert_eq!(
        opening[0].clone() + &unread.text().unwrap(),
        reply(&checkpoint.model(), &tokens(1, 5), &sampled(99)).text
    );
}

#[test]
fn a_prefix_is_computed_once_for_all_who_come_with_it() {
    for checkpoint in both() {
        let (model, shared) = (checkpoint.model(), tokens(1, 300));
        let prompts: Vec<_> = (0..8).map(|seed| [&shared[..], &[seed / 2], &tokens(4, 30)].concat()).collect();
        let replies = batch(&model, &prompts, &sampled(4)).replies().unwrap();
        let cached: Vec<_> = replies.iter().map(|reply| reply.cached_tokens).collect();
        assert!(matches!(cached[..], [0, 315..=330, 300, 315..=330, 300, 315..=330, 300, 315..=330]), "{cached:?}");
        assert_as_alone(&checkpoint, &replies, &sampled(4));
    }
}

#[test]
fn a_recurrent_model_goes_back_to_a_copy_from_before_the_difference() {
    let checkpoint = Checkpoint::of(Variant::Hybrid);
    let (model, shared) = (checkpoint.model(), tokens(1, 190));
    let replies = [1, 2, 3, 3].map(|id| reply(&model, &[&shared[..], &[id; 10]].concat(), &sampled(4)));
    assert_eq!(replies.each_ref().map(|reply| reply.cached_tokens), [0, 184, 190, 199]);
    assert_as_alone(&checkpoint, &replies, &sampled(4));
}

#[test]
fn the_cache_stays_within_its_limit() {
    for checkpoint in both() {
        let unlimited = checkpoint.model();
        reply(&unlimited, &[1], &greedy(1));
        let limit = 9 * unlimited.activity().unwrap().cache_bytes;
        let model = checkpoint.open(ModelOptions::default().threads(1).cache_memory(limit));
        assert_fails(
            model.generate_from_ids(&[5; 1000], &greedy(1)),
            ErrorKind::ContextFull,
            "1000 tokens, but the context",
        );

        let prompts: Vec<_> = (1..7).map(|seed| tokens(seed, 20 + seed)).collect();
        let (mut running, mut most) = (batch(&model, &prompts, &sampled(220)), 0);
        while running.next().is_some() {
            most = most.max(model.activity().unwrap().cache_bytes);
        }
        assert!((limit / 2..=limit).contains(&most) && model.activity().unwrap().preemptions > 0, "{most} of {limit}");
        for generation in running.generations().iter() {
            assert_eq!(generation.logprobs(), reply(&unlimited, generation.prompt_ids(), &sampled(220)).logprobs);
        }
        assert_fails(
            Model::open(&checkpoint.0, &ModelOptions::default().cache_memory(9)),
            ErrorKind::Limit,
            "one sequence",
        );
    }
}

#[test]
fn a_sequence_that_fails_takes_no_other_with_it() {
    let checkpoint = Checkpoint::of(Variant::Gpt2);
    // Its table of positions ends at 400.
    let model = checkpoint.open(ModelOptions::default().threads(1).context(500));
    let mut batch = batch(&model, &[tokens(1, 9), tokens(2, 398), tokens(3, 9)], &sampled(30));
    let failed: Vec<_> = batch.by_ref().filter_map(|(index, piece)| piece.is_err().then_some(index)).collect();
    assert_eq!(failed, [1]);
    for index in [0, 2] {
        assert_eq!(
            batch.generations()[index].logprobs(),
            reply(&checkpoint.model(), batch.generations()[index].prompt_ids(), &sampled(30)).logprobs
        );
    }
}

#[test]
fn lookup_leaves_the_tokens_as_they_were() {
    for checkpoint in both() {
        // The bias makes for long runs of one token, and the draws break them now and then.
        let runs = sampled(150).logit_bias([(7, 11.0)]);
        for options in [greedy(150), runs] {
            let (model, options) = (checkpoint.model(), options.speculate(true));
            let mut replies = batch(&model, &[tokens(1, 9), tokens(2, 70)], &options).replies().unwrap();
            replies.push(reply(&model, &tokens(3, 9), &options));
            assert_as_alone(&checkpoint, &replies, &options);
            let activity = model.activity().unwrap();
            let has_both = (1..activity.drafted_tokens).contains(&activity.accepted_tokens);
            assert!(has_both || options.seed.is_none(), "{activity:?}");
        }
    }
}

#[test]
fn a_draft_leaves_them_too_and_is_given_up_when_it_misses() {
    for checkpoint in both() {
        let draft = checkpoint.0.path().join("draft.frit");
        frit::bake(&checkpoint.0, &draft, &BakeOptions::default().quant(Quant::Q4_0).measure(false)).unwrap();
        // The penalty keeps a random model from repeating itself, which lookup would find first.
        let [agreeing, missing] = [greedy(120).frequency_penalty(1.0), sampled(120)].map(|options| {
            let (model, options) =
                (checkpoint.open(ModelOptions::default().threads(1).draft(draft.clone())), options.speculate(true));
            assert_as_alone(&checkpoint, &[reply(&model, &tokens(1, 70), &options)], &options);
            model.activity().unwrap()
        });
        assert!((1..agreeing.drafted_tokens).contains(&agreeing.accepted_tokens), "{agreeing:?}");
        assert!((1..20).contains(&missing.drafted_tokens), "{missing:?}");
    }
}

/// The log-probability of each token after the prompt, from a plain run.
fn rated(model: &Model, prompt: &[u32], ids: &[u32]) -> Vec<f32> {
    let all: Vec<f32> = logits(model, &[&[prompt, ids].concat()], None).into_iter().map(f32::from_bits).collect();
    let rows = all.chunks(Llama::VOCAB).skip(prompt.len() - 1);
    rows.zip(ids).map(|(row, &id)| row[id as usize] - row.iter().map(|logit| logit.exp()).sum::<f32>().ln()).collect()
}

#[test]
fn beams_find_likelier_text_on_shared_pages() {
    for checkpoint in both() {
        let (model, prompt) = (checkpoint.model(), tokens(1, 600));
        let plain = reply(&model, &prompt, &greedy(10));
        let (alone, before) = (model.activity().unwrap().cache_bytes, model.activity().unwrap().steps);
        let searched = reply(&model, &prompt, &greedy(10).beams(6));
        assert_eq!(model.activity().unwrap().steps - before, 10);
        assert!(model.activity().unwrap().cache_bytes < alone * 3 / 2);

        let [plain, searched] = [plain, searched].map(|reply| {
            let expected = rated(&model, &prompt, &reply.ids);
            assert!(reply.logprobs.iter().zip(&expected).all(|(got, expected)| (got.logprob - expected).abs() < 1e-4));
            expected.iter().sum::<f32>()
        });
        assert!(searched > plain, "{searched} {plain}");
    }
}

#[test]
fn beams_that_lose_their_state_find_the_same_text() {
    for checkpoint in both() {
        let unlimited = checkpoint.model();
        reply(&unlimited, &[1], &greedy(1));
        let limit = 12 * unlimited.activity().unwrap().cache_bytes;
        let (model, options) =
            (checkpoint.open(ModelOptions::default().threads(1).cache_memory(limit)), greedy(70).beams(3));
        let replies = batch(&model, &[tokens(1, 30), tokens(2, 30), tokens(3, 30)], &options).replies().unwrap();
        assert!(model.activity().unwrap().preemptions > 0);
        assert_as_alone(&checkpoint, &replies, &options);
    }
}

#[test]
fn biases_and_penalties_move_the_choice() {
    let model = Checkpoint::endless().model();
    let ids = |options: GenerateOptions| reply(&model, &[1], &options.logit_bias([(7, 50.0), (8, 40.0)])).ids;
    assert_eq!(ids(greedy(4)), [7; 4]);
    assert_eq!(ids(greedy(4).presence_penalty(20.0)), [7, 8, 7, 7]);
    assert_eq!(ids(greedy(4).frequency_penalty(20.0)), [7, 8, 7, 8]);
    for (options, part) in [
        (greedy(1).logit_bias([(999_999, 1.0)]), "999999"),
        (greedy(1).logit_bias([(1, f32::NAN)]), "bias of token 1"),
        (greedy(1).logprobs(21), "at most 20"),
        (greedy(1).beams(0), "1 to 64 beams"),
        (sampled(1).beams(2), "no temperature"),
        (greedy(1).length_penalty(2.0), "two beams"),
    ] {
        assert_fails(model.generate("a", &options), ErrorKind::Input, part);
    }
}

#[test]
fn a_nan_is_an_error_in_a_search_too() {
    let checkpoint = Checkpoint::endless();
    let path = checkpoint.0.path().join("model.safetensors");
    let mut weights = tensors::read_safetensors(&path).unwrap();
    let width = weights["model.norm.weight"].shape()[0];
    weights.insert("model.norm.weight".into(), Tensor::vector(vec![f32::NAN; width]));
    tensors::write_safetensors(&path, &weights).unwrap();
    assert_fails(checkpoint.model().generate("a", &greedy(3).beams(2)).unwrap().reply(), ErrorKind::Numeric, "NaN");
}

#[test]
fn a_prompt_is_cut_only_on_request() {
    let model = Checkpoint::endless().open(ModelOptions::default().threads(1).context(100));
    let (prompt, options) = (tokens(1, 150), greedy(10).truncate(true));
    let cut = reply(&model, &prompt, &options);
    assert_eq!((&cut.prompt_ids[..], cut.finish), (&prompt[60..], Finish::MaxTokens));

    let turn = |text: &str| [frit::Message::user(text.repeat(20)), frit::Message::assistant("z")];
    let turns = [&[frit::Message::system("s")], &["a", "b", "c", "d"].map(turn).concat()[..7]].concat();
    assert_fails(model.chat(turns.clone(), &greedy(10)), ErrorKind::ContextFull, "the context holds 100");
    let kept = model.tokenizer().decode(model.chat(turns, &options).unwrap().prompt_ids()).unwrap();
    assert!(kept.starts_with("system\ns\nuser\n") && !kept.contains("aa") && kept.contains("dd"), "{kept}");
}
