//! Models that are split across ranks, the collectives and plans. Threads stand in for MPI, which the oracles run.

use std::time::Duration;

use frit::ErrorKind::{Input, Limit, NotFound};
use frit::{
    BakeOptions, Bottleneck, Machine, Model, ModelOptions, PlanOptions, Prefix, Quant, Reduction, Result, Split, Tensor,
};
use frit_testing::models::{Llama, Variant};
use frit_testing::on_ranks;

use crate::batching::{assert_as_alone, batch, both, greedy, reply, sampled};
use crate::one_answer::{assert_same, logits};
use crate::{Checkpoint, assert_fails, tokens};

fn one_thread() -> ModelOptions {
    ModelOptions::default().threads(1)
}

impl Checkpoint {
    /// Lends `work` the model on rank 0 of so many.
    fn across(&self, ranks: usize, split: &str, options: &ModelOptions, work: impl Fn(Model) + Sync) {
        let split = split.parse().unwrap();
        on_ranks(ranks, |cluster| Model::open_across(cluster, &self.0, &split, options).unwrap().map(&work));
    }
}

#[test]
fn every_family_gives_the_bits_of_one_process() {
    let ids = [tokens(1, 70), tokens(2, 70)];
    // GPT-2 has only one layer here.
    let variants = Variant::ALL.map(|variant| (Checkpoint::of(variant), 2));
    for (checkpoint, most) in variants.into_iter().chain(both().map(|checkpoint| (checkpoint, 3))) {
        for (ranks, split, options) in [(2, "even", one_thread().quant(Quant::Q8_0)), (most, "memory", one_thread())] {
            let expected = logits(&checkpoint.open(options.clone()), &[&ids[0], &ids[1]], None);
            checkpoint.across(ranks, split, &options, |model| {
                assert_same(&logits(&model, &[&ids[0], &ids[1]], Some(33)), &expected, split);
            });
        }
    }
}

#[test]
fn requests_are_under_way_together_and_get_what_they_get_alone() {
    for checkpoint in both() {
        let shared = tokens(9, 100);
        let prompts = Vec::from_iter((0..6).map(|seed| [&shared[..20 * seed], &tokens(seed, 3)].concat()));
        checkpoint.across(3, "even", &one_thread(), |model| {
            assert_as_alone(&checkpoint, &batch(&model, &prompts, &sampled(20)).replies().unwrap(), &sampled(20));
            // Each step has a third of the sequences.
            let activity = model.activity().unwrap();
            assert!((60..80).contains(&activity.steps) && activity.cached_tokens > 0, "{activity:?}");

            for options in [sampled(150).logit_bias([(7, 11.0)]).speculate(true), greedy(10).beams(3)] {
                assert_as_alone(&checkpoint, &batch(&model, &prompts[..3], &options).replies().unwrap(), &options);
            }
            assert!(model.activity().unwrap().drafted_tokens > 0);

            // A run waits for the steps of a batch, which is then dropped with others under way.
            let mut running = batch(&model, &prompts, &sampled(50));
            running.nth(9);
            assert_same(&logits(&model, &[&shared], None), &logits(&checkpoint.model(), &[&shared], None), "a run");
            running.nth(20);
            drop(running);
            assert_eq!(model.activity().map(|it| it.running + it.waiting), Some(0));
        });
    }
}

#[test]
fn the_limit_on_the_cache_is_for_all_ranks_together() {
    for checkpoint in both() {
        let (alone, prompts) = (checkpoint.model(), Vec::from_iter((1..7).map(|seed| tokens(seed, 20 + seed))));
        reply(&alone, &[1], &greedy(1));
        let least = alone.activity().unwrap().cache_bytes;
        checkpoint.across(2, "even", &one_thread().cache_memory(9 * least), |model| {
            reply(&model, &[1], &greedy(1));
            assert_eq!(model.activity().unwrap().cache_bytes, least);
            let replies = batch(&model, &prompts, &sampled(220)).replies().unwrap();
            assert!(model.activity().unwrap().preemptions > 0);
            assert_as_alone(&checkpoint, &replies, &sampled(220));
        });
    }
}

#[test]
fn a_saved_prompt_moves_between_one_process_and_several() {
    for checkpoint in both() {
        let (prompt, paths) = (tokens(1, 80), ["whole", "split"].map(|name| checkpoint.0.path().join(name)));
        checkpoint.model().save_prefix(Prefix::Ids(prompt[..70].into()), &paths[0]).unwrap();
        checkpoint.across(3, "even", &one_thread(), |model| {
            model.restore_prefix(&paths[0]).unwrap();
            let got = reply(&model, &prompt, &sampled(8));
            assert_eq!(got.cached_tokens, 70);
            assert_as_alone(&checkpoint, &[got], &sampled(8));
            model.save_prefix(Prefix::Ids(prompt[..70].into()), &paths[1]).unwrap();
        });
        assert!(std::fs::read(&paths[0]).unwrap() == std::fs::read(&paths[1]).unwrap());
    }
}

#[test]
fn a_draft_stays_on_rank_0_and_a_failure_stays_with_its_sequence() {
    let checkpoint = Checkpoint::of(Variant::Gpt2);
    // Its table of positions ends at 400.
    checkpoint.across(2, "1,9", &one_thread().context(500).draft(checkpoint.0.path()), |model| {
        let options = sampled(30).speculate(true);
        let mut running = batch(&model, &[tokens(1, 9), tokens(2, 398), tokens(3, 9), tokens(4, 9)], &options);
        let failed = Vec::from_iter(running.by_ref().filter_map(|(index, piece)| piece.is_err().then_some(index)));
        assert_eq!(failed, [1]);
        assert_eq!(
            running.generations()[0].logprobs(),
            reply(&checkpoint.model(), &tokens(1, 9), &sampled(30)).logprobs
        );
    });
}

#[test]
fn a_rank_reads_only_its_own_weights_and_names_its_failure() {
    let (checkpoint, paths) = (Checkpoint::endless(), tempfile::tempdir().unwrap());
    let [whole, damaged] = ["whole", "damaged"].map(|name| paths.path().join(name));
    for path in [&whole, &damaged] {
        frit::bake(&checkpoint.0, path, &BakeOptions::default().container(frit::Container::Dir)).unwrap();
    }
    // The largest parts are the weights. With each damaged in turn, exactly one rank must notice.
    let folders = [damaged.join("weights"), damaged.clone()];
    let parts = folders.iter().flat_map(std::fs::read_dir).flatten().map(|entry| entry.unwrap().path());
    let (mut noticed, is_weight) = ([0; 2], |part: &std::path::PathBuf| part.metadata().unwrap().len() > 20_000);
    for part in parts.filter(|part| part.is_file() && is_weight(part)) {
        let bytes = std::fs::read(&part).unwrap();
        std::fs::write(&part, Vec::from_iter(bytes.iter().map(|byte| !byte))).unwrap();
        let fails = [0, 1].map(|holder| {
            let outcomes = on_ranks(2, |cluster| {
                let path = if cluster.rank() == holder { &damaged } else { &whole };
                let model = Model::open_across(cluster, path, &Split::Even, &one_thread().lazy_tokenizer(true))?;
                model.map(|it| it.run([("input_ids", Tensor::new(&[1, 1], vec![1i64])?)])).transpose()
            });
            let failure = outcomes[0].as_ref().err().map(ToString::to_string);
            failure
                .inspect(|text| assert!(text.contains("damaged") && (holder == 0 || text.contains("rank 1")), "{text}"))
        });
        assert_ne!(fails[0].is_some(), fails[1].is_some(), "{}", part.display());
        noticed[usize::from(fails[1].is_some())] += 1;
        std::fs::write(&part, bytes).unwrap();
    }
    assert!(noticed[0] > 0 && noticed[1] > 0, "{noticed:?}");
}

#[test]
fn ranks_that_differ_all_say_so() {
    let (ours, other) = (Checkpoint::new(), Checkpoint::of(Variant::Gpt2));
    let (ours, other, missing) = (ours.0.path(), other.0.path(), &*ours.0.path().join("missing.frit"));
    for (ranks, last, split, options, kind, part) in [
        (2, other, "even", one_thread(), Input, "differ in the model's hash"),
        (2, missing, "even", one_thread(), NotFound, "rank 1: "),
        (2, ours, "even", one_thread().quant(Quant::Q8_0), Input, "rank 0 has none, and rank 1 has"),
        (2, ours, "1,2,3", one_thread(), Input, "3 weights, but there are 2 ranks"),
        (4, ours, "even", one_thread(), Input, "4 ranks are too many for 2 layers"),
    ] {
        on_ranks(ranks, |cluster| {
            let (path, options) = if cluster.rank() == ranks - 1 { (last, &options) } else { (ours, &one_thread()) };
            assert_fails(Model::open_across(cluster, path, &split.parse().unwrap(), options), kind, part);
        });
    }
    for split in ["", "1,,2", "0,1", "nan,1", "-1,2", "half"] {
        assert_fails(split.parse::<Split>(), Input, "split");
    }
}

#[test]
fn collectives_give_every_rank_the_same_or_the_same_error() {
    let checked = on_ranks(3, |cluster| -> Result<()> {
        let rank = cluster.rank();
        let own = Tensor::vector(vec![rank as f32, if rank == 1 { f32::NAN } else { 1.0 }]);
        assert_eq!(cluster.all_reduce(&own, Reduction::Sum)?.values::<f32>()?[0], 3.0);
        let greatest = cluster.all_reduce(&own, Reduction::Max)?.to_f64();
        assert!(greatest[0] == 2.0 && greatest[1].is_nan());
        let large = Tensor::scalar((1i64 << 60) + 1);
        assert_eq!(cluster.all_reduce(&large, Reduction::Sum)?, Tensor::scalar((3i64 << 60) + 3));
        let ragged = |rank| Tensor::vector(vec![7u8; rank]);
        assert_eq!(cluster.all_gather(&ragged(rank))?, [0, 1, 2].map(ragged));
        assert_eq!(cluster.broadcast((rank == 2).then_some(&large), 2)?, large);
        match rank {
            0 => cluster.send(&large, 1)?,
            1 => assert_eq!(cluster.receive(0)?, large),
            _ => assert_fails(cluster.send(&large, 3), Input, "no rank 3"),
        }

        assert_fails(cluster.all_reduce(&ragged(rank), Reduction::Sum), Input, "u8[0], but rank 1 is in");
        assert_fails(cluster.broadcast(None, 1), Input, "rank 1: it has no tensor");
        assert_fails(
            if rank == 0 { cluster.barrier() } else { cluster.all_gather(&own).map(drop) },
            Input,
            "a barrier",
        );
        cluster.barrier()
    });
    checked.into_iter().for_each(Result::unwrap);
}

#[test]
fn a_plan_follows_what_is_scarce() {
    let folder = tempfile::tempdir().unwrap();
    Llama { layers: 12, ..Llama::default() }.write_checkpoint(folder.path());
    let plan = |machines: &[&Machine], clients| {
        let machines = Vec::from_iter(machines.iter().copied().cloned());
        frit::plan(folder.path(), &machines, &PlanOptions::default().clients(clients).depth(16))
    };
    let usual = Machine::default().bandwidth(1e9).compute(1e9);
    let (one, many) = (plan(&[&usual, &usual], 1).unwrap(), plan(&[&usual], 64).unwrap());
    assert_eq!(
        (one.ranks.len(), one.bottleneck, many.bottleneck),
        (1, Bottleneck::Bandwidth(0), Bottleneck::Compute(0))
    );
    // One client's token is one pass over all that the rank holds.
    assert!((one.tokens_per_second * one.ranks[0].memory as f64 / 1e9 - 1.0).abs() < 1e-6);

    let two = plan(&[&usual, &usual.clone().compute(3e9).bandwidth(3e9)], 64).unwrap();
    assert!((3.5..=4.0).contains(&(two.tokens_per_second / many.tokens_per_second)), "{two:?}");
    assert!(two.ranks[1].layers.len() >= 9 && two.ranks[1].layers.end == 12, "{two:?}");

    let small = usual.clone().memory(one.ranks[0].memory * 6 / 10);
    assert_fails(plan(&[&small], 1), Limit, "no split fits");
    let distant = small.clone().latency(Duration::from_secs(1));
    assert_eq!(plan(&[&small, &distant], 1).unwrap().bottleneck, Bottleneck::Latency(1));
    assert_eq!(plan(&[&small.clone().link(1e3), &small], 2).unwrap().bottleneck, Bottleneck::Link(0));
}
