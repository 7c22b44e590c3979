//! Adapters: finding their base, stacking, merging, and what a bake leaves trainable.

use std::fs;
use std::path::{Path, PathBuf};

use frit::{BakeOptions, Budget, DType, ErrorKind, Graph, Model, ModelOptions, Pass, Prefix, Profile, Quant, Tensor};
use frit_package::{Base, Package, Place, WriteOptions};
use frit_testing::models::onnx::Onnx;
use frit_testing::models::{Llama, Parameter, write_safetensors};
use frit_testing::{Noise, assert_close};
use frit_train::lora::{self, Lora};
use frit_train::thaw;
use tempfile::TempDir;

use crate::{assert_fails, tokens};

const LORA: Lora = Lora { rank: 4, alpha: Some(6.0), seed: 0 };
const QUERY: &str = "model.layers.0.self_attn.q_proj.weight";

/// A folder with a checkpoint called `base`.
struct Shelf(TempDir);

impl Shelf {
    fn of(llama: Llama) -> Self {
        let shelf = Self(tempfile::tempdir().unwrap());
        fs::create_dir(shelf.at("base")).unwrap();
        llama.write_checkpoint(&shelf.at("base"));
        fs::write(shelf.at("text.txt"), "Frit is glass that has been melted, quenched and ground.").unwrap();
        shelf
    }

    fn new() -> Self {
        Self::of(Llama::default())
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn adapt(&self, base: &str, name: &str) -> PathBuf {
        let trainer = frit::TrainerOptions::default().learning_rate(0.05).threads(1);
        let options = frit::TrainOptions::default().steps(2).lora(LORA.rank).lora_alpha(6.0).trainer(trainer);
        frit::train(self.at(base), self.at("text.txt"), self.at(name), &options).unwrap();
        self.at(name)
    }

    fn bake(&self, source: &str, name: &str, options: BakeOptions) -> PathBuf {
        frit::bake(self.at(source), self.at(name), &options.measure(false)).unwrap();
        self.at(name)
    }

    /// A PEFT adapter of one pair.
    fn peft(&self, name: &str, base: &str) -> PathBuf {
        let (folder, noise) = (self.at(name), &mut Noise::new(3));
        fs::create_dir(&folder).unwrap();
        let config = serde_json::json!({"peft_type": "LORA", "r": 2, "base_model_name_or_path": self.at(base)});
        fs::write(folder.join("adapter_config.json"), config.to_string()).unwrap();
        let tensors = [("A", vec![2, 96]), ("B", vec![192, 2])].map(|(letter, shape)| {
            let values = noise.between(DType::F32, &shape, -0.2, 0.2).values().unwrap().to_vec();
            (
                format!("base_model.model.model.layers.0.self_attn.q_proj.lora_{letter}.weight"),
                Parameter { shape, values },
            )
        });
        write_safetensors(&folder.join("adapter_model.safetensors"), &tensors.into());
        folder
    }
}

fn plain() -> ModelOptions {
    ModelOptions::default().threads(1).kv(frit::KvType::F32)
}

fn logits(source: &Path, options: ModelOptions) -> Tensor {
    let ids = Tensor::new(&[1, 12], tokens(1, 12).into_iter().map(i64::from).collect()).unwrap();
    Model::open(source, &options).unwrap().run([("input_ids", ids)]).unwrap()["logits"].clone()
}

fn distance(a: &Tensor, b: &Tensor) -> f64 {
    let (a, b) = (a.to_f64(), b.to_f64());
    (a.iter().zip(&b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / b.iter().map(|b| b * b).sum::<f64>()).sqrt()
}

fn read(path: &Path) -> Package {
    match frit_package::is_package(path) {
        true => frit_package::open(path, None).unwrap(),
        false => frit_import::import(path, &Default::default()).unwrap(),
    }
}

fn patterns(list: &[&str]) -> Vec<String> {
    list.iter().map(|&pattern| pattern.into()).collect()
}

fn nodes(path: &Path) -> usize {
    frit::inspect(path, &plain()).unwrap().entries[0].nodes
}

#[test]
fn a_new_pair_starts_as_in_peft_and_spares_the_head() {
    let mut package = read(&Shelf::new().at("base"));
    let names = lora::attach(&mut package.clone(), &LORA, &patterns(&["lm_head*"]), &[]).unwrap();
    assert_eq!(names, ["lm_head.weight.lora_A", "lm_head.weight.lora_B"]);
    assert_fails(
        lora::attach(&mut package, &Lora { rank: 1 << 40, ..LORA }, &[], &[]),
        ErrorKind::Input,
        "rank above 96",
    );
    assert_eq!(lora::attach(&mut package, &LORA, &[], &[]).unwrap().len(), 2 * 7 * 2);
    let [down, up] = ["A", "B"].map(|it| package.weights[&format!("{QUERY}.lora_{it}")].to_tensor().unwrap().to_f64());
    let largest = down.iter().fold(0.0, |largest, value| value.abs().max(largest)) * 96f64.sqrt();
    assert!((0.95..=1.0).contains(&largest) && up == [0.0; 192 * 4]);
}

#[test]
fn adapters_stack_and_a_bake_merges_them() {
    let shelf = Shelf::new();
    let (base, first, second) = (shelf.at("base"), shelf.adapt("base", "a.frit"), shelf.adapt("a.frit", "b.frit"));
    let [before, once, twice] = [&base, &first, &second].map(|it| logits(it, plain()));
    assert!(distance(&once, &before) > 0.02 && distance(&twice, &once) > 0.02);
    assert!(fs::metadata(&second).unwrap().len() < 100_000);
    assert_eq!(logits(&base, plain().adapters([&first, &second])), twice);
    assert_eq!(frit::inspect(&second, &plain()).unwrap().adapters.len(), 2);
    assert!(!frit::Tokenizer::open(&second, &plain()).unwrap().encode("glass").unwrap().is_empty());

    let merged = shelf.bake("b.frit", "merged.frit", BakeOptions::default());
    assert_eq!(nodes(&merged), nodes(&shelf.bake("base", "base.frit", BakeOptions::default())));
    assert!(distance(&logits(&merged, plain()), &twice) < 1e-5);
    assert_fails(frit::bake(&second, &first, &BakeOptions::default()), ErrorKind::Input, "will not replace");
    assert_fails(Model::open(&base, &plain().adapters([&merged])), ErrorKind::Input, "not an adapter");
}

#[test]
fn training_the_weights_of_an_adapter_merges_it_first() {
    let shelf = Shelf::new();
    let (adapter, out) = (shelf.adapt("base", "a.frit"), shelf.at("out.frit"));
    for train in [&[][..], &["*mlp*"]] {
        let trainer = frit::TrainerOptions::default().learning_rate(1e-9).train(patterns(train));
        let options = frit::TrainOptions::default().steps(1).trainer(trainer);
        for (source, out) in [(&adapter, &out), (&shelf.at("base"), &shelf.at("plain.frit"))] {
            frit::train(source, shelf.at("text.txt"), out, &options).unwrap();
        }
        assert_eq!(nodes(&out), nodes(&shelf.at("plain.frit")));
        assert!(distance(&logits(&out, plain()), &logits(&adapter, plain())) < 1e-4);
    }
}

#[test]
fn a_base_is_checked_and_may_move() {
    let shelf = Shelf::new();
    let (first, second) = (shelf.adapt("base", "a.frit"), shelf.adapt("a.frit", "b.frit"));
    let (expected, moved) = (logits(&second, plain()), shelf.at("moved"));
    fs::rename(shelf.at("base"), &moved).unwrap();
    assert_fails(
        Model::open(&second, &plain()),
        ErrorKind::NotFound,
        "base is missing; say where it is now with --base",
    );
    assert_eq!(logits(&second, plain().base(moved.clone())), expected);
    assert_fails(Model::open(&moved, &plain().base(moved.clone())), ErrorKind::Input, "only an adapter has a base");

    fs::rename(&moved, shelf.at("base")).unwrap();
    fs::rename(&first, shelf.at("c.frit")).unwrap();
    assert_eq!(logits(&second, plain().base(shelf.at("c.frit"))), expected);
    frit::verify(shelf.at("c.frit"), &plain()).unwrap();
    let (config, saved) = (shelf.at("base/tokenizer_config.json"), shelf.at("saved.json"));
    fs::copy(&config, &saved).unwrap();
    fs::write(&config, r#"{"chat_template": "{{ messages[0].content }}"}"#).unwrap();
    assert_fails(Model::open(shelf.at("c.frit"), &plain()), ErrorKind::Input, "base has changed");
    fs::rename(&saved, &config).unwrap();
    frit::verify(shelf.at("c.frit"), &plain()).unwrap();
    let weights = shelf.at("base/model.safetensors");
    let mut bytes = fs::read(&weights).unwrap();
    bytes[300_000] ^= 1;
    fs::write(&weights, bytes).unwrap();
    assert_fails(Model::open(shelf.at("c.frit"), &plain()), ErrorKind::Input, "base has changed");
    assert_fails(frit::verify(shelf.at("c.frit"), &plain()), ErrorKind::Input, "base has changed");
}

#[test]
fn cycles_and_deep_stacks_are_refused() {
    let shelf = Shelf::new();
    let write = |name: usize, base: usize| {
        let base = Base { at: Some(Place::Path(format!("{base}.frit"))), hash: Some(String::new()) };
        let adapter = lora::package(&Package::default(), base, &LORA, Default::default()).unwrap();
        frit_package::write(&adapter, &shelf.at(&format!("{name}.frit")), &WriteOptions::default()).unwrap();
    };
    (0..20).for_each(|name| write(name, if name == 19 { 18 } else { name + 1 }));
    assert_fails(Model::open(shelf.at("0.frit"), &plain()), ErrorKind::Limit, "more than 16 adapters deep");
    assert_fails(Model::open(shelf.at("17.frit"), &plain()), ErrorKind::Format, "an adapter of itself");
}

#[test]
fn a_quantized_base_is_rounded_again_only_on_request() {
    let shelf = Shelf::new();
    let base = shelf.bake("base", "q4.frit", BakeOptions::default().quant(Quant::Q4_0));
    let expected = logits(&shelf.adapt("q4.frit", "a.frit"), plain());
    assert!(distance(&expected, &logits(&base, plain())) > 0.1);
    assert_eq!(logits(&shelf.bake("a.frit", "kept.frit", BakeOptions::default()), plain()), expected);
    let rounded = shelf.bake("a.frit", "q8.frit", BakeOptions::default().quant(Quant::Q8_0));
    assert!(nodes(&rounded) == nodes(&base) && distance(&logits(&rounded, plain()), &expected) < 0.05);

    let mut package = read(&base);
    assert_eq!(thaw(&mut package, &patterns(&["*.0.self_attn.q*"]), &[]).unwrap(), [QUERY]);
    let rounding = |it: &Package| {
        let nodes = it.functions["step"].nodes().iter();
        nodes.filter(|node| matches!(node.op, frit_ir::Op::MatMul { int8: true, .. })).count()
    };
    assert!(!package.weights[QUERY].is_quantized() && rounding(&package) == rounding(&read(&base)) - 1);
}

#[test]
fn a_pair_reads_the_value_before_a_rotation() {
    let shelf = Shelf::of(Llama { tied: true, ..Llama::default() });
    let base = shelf.bake("base", "fit.frit", BakeOptions::default().budget(Budget::Bits(9.0)).calibration_tokens(512));
    let adapter = shelf.adapt("base", "a.frit");
    let (expected, found) = (logits(&adapter, plain()), logits(&base, plain().adapters([&adapter])));
    let options = BakeOptions::default().adapters([&adapter]).weights_policy(frit::WeightsPolicy::F32);
    let merged = logits(&shelf.bake("fit.frit", "merged.frit", options), plain());
    let gap = distance(&logits(&base, plain()), &expected);
    let errors = [found, merged].map(|it| distance(&it, &expected));
    assert!(errors.iter().all(|&error| error < gap / 5.0), "{errors:?} of {gap}");
    assert_fails(thaw(&mut read(&base), &patterns(&[QUERY]), &[]), ErrorKind::Unsupported, "'quantize' rotated it");
}

#[test]
fn folded_weights_are_refused_unless_the_pairs_were_trained_on_them() {
    let shelf = Shelf::new();
    let folded = shelf.bake("base", "folded.frit", BakeOptions::default());
    let cause = "the bake's pass 'scales' folded it";
    for name in [QUERY, "model.norm.weight"] {
        assert_fails(
            thaw(&mut read(&folded), &patterns(&[name]), &[]),
            ErrorKind::Unsupported,
            &format!("'{name}': {cause}"),
        );
    }
    assert_eq!(thaw(&mut read(&folded), &patterns(&["*down_proj*"]), &[]).unwrap().len(), 2);
    let all = thaw(&mut read(&shelf.at("base")), &[], &[]).unwrap();
    let spared = shelf.bake("base", "spared.frit", BakeOptions::default().skip([Pass::Scales]));
    assert_eq!(thaw(&mut read(&spared), &[], &[]).unwrap(), all);

    let (free, bound) = (shelf.adapt("base", "free.frit"), shelf.adapt("folded.frit", "bound.frit"));
    assert_close(&logits(&spared, plain().adapters([&free])), &logits(&free, plain()), 1e-4, "a baked copy");
    assert!(distance(&logits(&bound, plain()), &logits(&folded, plain())) > 0.02);
    assert_fails(Model::open(&folded, &plain().adapters([&free])), ErrorKind::Unsupported, cause);
    assert_fails(Model::open(&spared, &plain().adapters([&bound])), ErrorKind::Unsupported, "suits no other");
}

#[test]
fn equal_and_narrowed_weights_are_refused_and_tied_ones_are_one() {
    let (folder, noise, graph) = (tempfile::tempdir().unwrap(), &mut Noise::new(1), Graph::new());
    let [a, b, tied, dead] = ["a", "b", "tied", "dead"].map(|name| graph.param(name, DType::F32, [8, 8]));
    let x = graph.input("x", DType::F32, [1, 8]);
    graph.output("y", [a, b, tied, tied, dead].into_iter().fold(x, |x, weight| x.linear(weight).tanh()));
    let (equal, half) = (noise.floats(&[8, 8]), (0..64).map(|at| f64::from(at.max(31) - 31)));
    let half = Tensor::from_f64(DType::F32, &[8, 8], half);
    let params = [("a", equal.clone()), ("b", equal), ("tied", noise.floats(&[8, 8])), ("dead", half)];
    let out = folder.path().join("model.frit");
    frit::bake_graph(&graph, params, &out, &BakeOptions::default()).unwrap();
    for (name, cause) in [("a", "'share' shared it"), ("b", "'share' shared it"), ("dead", "'dead-units' dropped")] {
        assert_fails(thaw(&mut read(&out), &patterns(&[name]), &[]), ErrorKind::Unsupported, cause);
    }
    assert_eq!(thaw(&mut read(&out), &[], &patterns(&["?", "dead"])).unwrap(), ["tied"]);
    assert_fails(lora::attach(&mut read(&out), &LORA, &[], &[]), ErrorKind::Unsupported, "cannot adapt 'a'");
}

#[test]
fn initializers_are_weights_and_running_statistics_are_not() {
    let (shelf, noise) = (Shelf::new(), &mut Noise::new(2));
    let weights: [(&str, &[usize]); 8] = [
        ("first", &[4, 3, 3, 3]),
        ("gain", &[4]),
        ("shift", &[4]),
        ("mean", &[4]),
        ("variance", &[4]),
        ("second", &[5, 4, 3, 3]),
        ("bias", &[5]),
        ("half", &[]),
    ];
    let model = weights.into_iter().fold(Onnx::new().input("x", DType::F32, "1 3 8 8"), |model, (name, shape)| {
        model.weight(name, noise.between(DType::F32, shape, 0.1, 1.0))
    });
    let nodes = "c = Conv x first; n = BatchNormalization c gain shift mean variance; r = Relu n; \
        d = Conv r second bias; t = Tanh d; y = Mul t half";
    fs::write(shelf.at("net.onnx"), model.nodes(nodes).outputs("y").to_bytes(17)).unwrap();
    let names = |file: &Path, train, freeze| thaw(&mut read(file), &patterns(train), &patterns(freeze));
    let merged = shelf.bake("net.onnx", "merged.frit", BakeOptions::default().profile(Profile::Merge));
    assert_eq!(names(&merged, &[], &[]).unwrap(), ["bias", "first", "gain", "second", "shift"]);
    assert_eq!(names(&merged, &["mean", "half", "v*"], &[]).unwrap(), ["half", "mean"]);
    let baked = shelf.bake("net.onnx", "baked.frit", BakeOptions::default());
    assert_fails(
        names(&baked, &[], &[]),
        ErrorKind::Unsupported,
        "'first': the bake's pass 'affine' folded it (and 2 more",
    );
    assert_eq!(names(&baked, &[], &["first", "gain", "shift"]).unwrap(), ["bias", "second"]);
}

#[test]
fn the_prompts_of_a_base_are_not_used() {
    let (shelf, prefix) = (Shelf::new(), Prefix::Ids(tokens(1, 40)));
    let base = shelf.bake("base", "base.frit", BakeOptions::default().prefixes([prefix.clone()]));
    let adapter = shelf.adapt("base.frit", "a.frit");
    assert_eq!([&base, &adapter].map(|it| frit::inspect(it, &plain()).unwrap().prefixes.len()), [1, 0]);
    let open = |path| Model::open(path, &ModelOptions::default()).unwrap();
    open(&base).save_prefix(prefix, shelf.at("saved.prompt")).unwrap();
    assert_fails(open(&adapter).restore_prefix(shelf.at("saved.prompt")), ErrorKind::Input, "another model");
}

#[test]
fn a_peft_adapter_suits_a_gguf_copy_and_can_be_a_base() {
    let shelf = Shelf::new();
    let (peft, gguf) = (shelf.peft("peft", "base"), shelf.at("base.gguf"));
    Llama::default().write_gguf(&gguf);
    let expected = logits(&peft, plain());
    assert!(distance(&expected, &logits(&gguf, plain())) > 0.02);
    assert!(distance(&logits(&gguf, plain().adapters([&peft])), &expected) < 1e-5);
    let above = shelf.adapt("peft", "a.frit");
    assert!(distance(&logits(&gguf, plain().adapters([&peft, &above])), &logits(&above, plain())) < 1e-5);
    Llama { seed: 2, ..Llama::default() }.write_checkpoint(&shelf.at("base"));
    assert_fails(Model::open(&above, &plain()), ErrorKind::Input, "has changed");
}
