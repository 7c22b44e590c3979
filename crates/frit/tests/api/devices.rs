//! Whole models on a GPU, with no op left to the host, beside the CPU.

use frit::{
    BakeOptions, Batch, DType, DebugOptions, Device, EmbedOptions, ErrorKind, GenerateOptions, Graph, KvType, Model,
    ModelOptions, Prefix, Quant, ReplyFormat, RerankOptions, Session, SessionOptions, Tensor,
};
use frit_testing::models::{Bert, Variant};

use crate::one_answer::logits;
use crate::{Checkpoint, assert_fails, tokens};

const WGPU: Device = Device::Wgpu(None);
const CUDA: Device = Device::Cuda(None);

macro_rules! on_each_gpu {
    ($($test:ident),*) => {
        on_each_gpu!(wgpu WGPU "needs a device of wgpu": $($test),*);
        on_each_gpu!(cuda CUDA "needs an NVIDIA GPU": $($test),*);
    };
    ($module:ident $device:ident $needs:literal: $($test:ident),*) => {
        mod $module {$(
            #[test]
            #[ignore = $needs]
            fn $test() {
                super::$test(super::$device);
            }
        )*}
    };
}

on_each_gpu!(float_families, quantized_families, encoders, generation, saved_prompts, sessions);

fn on(device: Device, options: ModelOptions) -> ModelOptions {
    options.device(device).host_fallback(false)
}

/// The model on the GPU, and on the CPU.
fn both(checkpoint: &Checkpoint, device: Device, options: ModelOptions) -> [Model; 2] {
    [on(device, options.clone()), options].map(|options| checkpoint.open(options))
}

#[track_caller]
fn assert_near([found, wanted]: [Vec<f32>; 2], tolerance: f32, what: &str) {
    let error: f32 = found.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
    let share = (error / wanted.iter().map(|value| value * value).sum::<f32>()).sqrt();
    assert!(found.len() == wanted.len() && share < tolerance, "{what} is off by {share}");
}

fn families(device: Device, options: &ModelOptions, tolerance: f32) {
    let (ids, other) = (tokens(1, 70), tokens(2, 70));
    for variant in [None].into_iter().chain(Variant::ALL.map(Some)) {
        let checkpoint = variant.map_or_else(Checkpoint::endless, Checkpoint::of);
        let models = both(&checkpoint, device, options.clone());
        // Two sequences past the end of a page, and one that is decoded.
        for (sequences, chunk) in [(&[&ids[..], &other][..], 33), (&[&ids[..6]], 1)] {
            let run = |model| logits(model, sequences, Some(chunk)).into_iter().map(f32::from_bits).collect();
            assert_near(models.each_ref().map(run), tolerance, &format!("{variant:?} in chunks of {chunk}"));
        }
        let diagnosis = frit::debug(&checkpoint.0, &on(device, options.clone()), &DebugOptions::default()).unwrap();
        assert_eq!(diagnosis.fault, None, "{variant:?}");
    }
}

fn float_families(device: Device) {
    families(device, &ModelOptions::default(), 3e-3);
}

/// A last bit decides how an activation is rounded to int8, so the two are about as far apart as either is from f32.
fn quantized_families(device: Device) {
    families(device, &ModelOptions::default().quant(Quant::Q4_0), 0.05);
}

fn encoders(device: Device) {
    let texts = ["a cat", "", "the quick brown fox jumps over the lazy dog"];
    let [embedders, rerankers] = [Bert::Embedder, Bert::Reranker].map(|bert| {
        let folder = tempfile::tempdir().unwrap();
        bert.write_checkpoint(folder.path());
        both(&Checkpoint(folder), device, ModelOptions::default())
    });
    let embed = |model: Model| model.embed(&texts, &EmbedOptions::default()).unwrap().vectors.concat();
    assert_near(embedders.map(embed), 3e-3, "the embeddings");
    let rerank = |model: Model| model.rerank("who jumps", &texts, &RerankOptions::default()).unwrap().scores;
    assert_near(rerankers.map(rerank), 3e-3, "the scores");
}

fn generation(device: Device) {
    let greedy = GenerateOptions::default().max_tokens(10);
    // The second shares a page and a part of one with the first, and the third invites guesses.
    let prompts = [tokens(1, 80), [tokens(1, 70), tokens(2, 3)].concat(), tokens(3, 4).repeat(4)];
    for checkpoint in [Checkpoint::endless(), Checkpoint::of(Variant::Hybrid)] {
        let models = both(&checkpoint, device, ModelOptions::default().kv(KvType::F32).draft(checkpoint.0.path()));
        for options in [
            greedy.clone(),
            greedy.clone().temperature(1.0).top_k(5).seed(3),
            greedy.clone().beams(3).max_tokens(4),
            greedy.clone().format(ReplyFormat::Regex("[a-f]{6}".into())),
        ] {
            let [found, wanted] = models.each_ref().map(|model| {
                let start = |prompt: &Vec<u32>| model.generate_from_ids(prompt, &options).unwrap();
                let replies = Batch::new(prompts.iter().map(start).collect()).replies().unwrap();
                Vec::from_iter(replies.into_iter().map(|reply| reply.ids))
            });
            assert_eq!(found, wanted, "{options:?}");
        }
        let activity = models[0].activity().unwrap();
        assert!(activity.cached_tokens > 0 && activity.drafted_tokens > 0, "{activity:?}");
    }
}

fn saved_prompts(device: Device) {
    let (prefix, options) = (Prefix::Ids(tokens(1, 70)), GenerateOptions::default().max_tokens(6));
    for checkpoint in [Checkpoint::endless(), Checkpoint::of(Variant::Hybrid)] {
        let [from_gpu, from_cpu, baked] =
            ["gpu.prompt", "cpu.prompt", "baked.frit"].map(|it| checkpoint.0.path().join(it));
        let [gpu, cpu] = both(&checkpoint, device, ModelOptions::default());
        gpu.save_prefix(prefix.clone(), &from_gpu).unwrap();
        cpu.save_prefix(prefix.clone(), &from_cpu).unwrap();
        let wanted = cpu.generate_from_ids(&tokens(1, 75), &options).unwrap().reply().unwrap().ids;

        let [gpu, cpu] = both(&checkpoint, device, ModelOptions::default());
        gpu.restore_prefix(from_cpu).unwrap();
        cpu.restore_prefix(from_gpu).unwrap();
        frit::bake(&checkpoint.0, &baked, &BakeOptions::default().prefixes([prefix.clone()])).unwrap();
        for model in [gpu, cpu, Model::open(baked, &on(device, ModelOptions::default())).unwrap()] {
            let reply = model.generate_from_ids(&tokens(1, 75), &options).unwrap().reply().unwrap();
            assert_eq!((reply.cached_tokens, &reply.ids), (70, &wanted));
        }
    }
}

/// The GPUs have a kernel for experts only if their weights are known before the run.
fn sessions(device: Device) {
    let (graph, weights) = (Graph::new(), Tensor::new(&[2, 1, 2], vec![1.0f32, 2.0, 3.0, 4.0]).unwrap());
    let (x, chosen) = (graph.input("x", DType::F32, [1, 1, 2]), graph.input("chosen", DType::I64, [1, 1]));
    graph.output("y", x.routed_linear(graph.input("weights", DType::F32, [2, 1, 2]), chosen) + 1.0);
    let options = SessionOptions::default().device(device);
    let mut session = Session::new(&graph, &options).unwrap();
    let (x, chosen) =
        (Tensor::new(&[1, 1, 2], vec![10.0f32, 100.0]).unwrap(), Tensor::new(&[1, 1], vec![1i64]).unwrap());
    let outputs = session.run([("x", x), ("chosen", chosen), ("weights", weights)]).unwrap();
    assert_eq!(outputs["y"].values::<f32>().unwrap(), [431.0]);
    assert_eq!(session.placement().host_ops, ["routed_matmul of f32"]);
    assert_fails(Session::new(&graph, &options.host_fallback(false)), ErrorKind::Unsupported, "routed_matmul");
}

#[test]
#[ignore = "needs the CUDA shim, with SHIM_FAULT set"]
fn a_broken_card_gets_its_remedy() {
    let wanted = match &*std::env::var("SHIM_FAULT").unwrap() {
        "graph" => "without replaying launches",
        "mma" => "without tensor cores",
        _ => "without subgroup operations",
    };
    let (checkpoint, options) = (Checkpoint::new(), on(CUDA, ModelOptions::default().quant(Quant::Q4_0)));
    let diagnosis = frit::debug(&checkpoint.0, &options, &DebugOptions::default()).unwrap();
    let first = diagnosis.remedies.iter().find(|remedy| remedy.fault.is_none());
    assert_eq!(first.map(|remedy| &*remedy.change), Some(wanted), "{diagnosis:#?}");
}
