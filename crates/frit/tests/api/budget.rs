//! Baking to a budget, and measuring what a lossy bake loses.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use frit::{
    BakeOptions, BakeReport, Budget, CompareOptions, Container, DType, ErrorKind, Fidelity, Graph, Model, ModelOptions,
    Password, Progress, Quant, Result, Tensor, dims,
};
use frit_testing::Noise;
use frit_testing::models::{Llama, Variant};

use crate::{Checkpoint, assert_fails};

const TEXT: &str = "The quick brown fox jumps over the lazy dog, and then it runs all the way home again. ";

fn within(budget: Budget) -> BakeOptions {
    BakeOptions::default().budget(budget).calibration_tokens(512)
}

impl Checkpoint {
    fn bake(&self, name: &str, options: &BakeOptions) -> Result<(PathBuf, BakeReport)> {
        let out = self.0.path().join(name);
        frit::bake(&self.0, &out, options).map(|report| (out, report))
    }

    /// The divergence of a baked file, on a text that no bake has seen.
    fn divergence(&self, baked: &Path) -> f64 {
        let model = Model::open(baked, &ModelOptions::default()).unwrap();
        loss(&model.compare(&self.model(), &TEXT.repeat(3), &CompareOptions::default()).ok())
    }
}

fn loss(fidelity: &Option<Fidelity>) -> f64 {
    match fidelity.clone().unwrap() {
        Fidelity::Language { mean_kl, .. } => mean_kl,
        Fidelity::Outputs { relative_error, .. } => relative_error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_budget_beats_plain_rounding_in_the_same_bytes() {
    // In a narrower model, describing the rotations takes a tenth of the file.
    let source = Checkpoint::new();
    Llama { width: 256, mlp_width: 512, ..Llama::default() }.write_checkpoint(source.0.path());
    let (plain, report) = source.bake("plain.frit", &BakeOptions::default().quant(Quant::Q4_0)).unwrap();
    let (fitted, fitting) = source.bake("fitted.frit", &within(Budget::Bytes(report.file_size))).unwrap();
    assert!((report.file_size * 97 / 100..=report.file_size).contains(&fitting.file_size), "{}", fitting.file_size);
    let losses = [&fitted, &plain].map(|file| source.divergence(file));
    assert!(losses[0] < losses[1], "{losses:?}");
    for (file, report) in [(plain, report), (fitted, fitting)] {
        assert_eq!(frit::inspect(&file, &ModelOptions::default()).unwrap().card.fidelity, report.fidelity);
        assert!((0.5..2.0).contains(&(loss(&report.fidelity) / source.divergence(&file))));
    }
}

#[test]
fn the_file_is_the_same_on_any_number_of_threads_and_progress_ends() {
    let (source, shares) = (Checkpoint::new(), Arc::new(Mutex::new(Vec::new())));
    let heard = shares.clone();
    let progress = Progress::new(move |it| heard.lock().unwrap().extend((it.task == "calibrating").then_some(it.done)));
    let options = [within(Budget::Bits(6.0)).threads(1).progress(progress), within(Budget::Bits(6.0)).threads(3)];
    let [one, three] = options.map(|options| std::fs::read(source.bake("out.frit", &options).unwrap().0).unwrap());
    assert!(one == three);
    let shares = shares.lock().unwrap();
    assert!(shares.is_sorted() && shares.last() == Some(&1000), "{shares:?}");
}

#[test]
fn the_smallest_size_that_a_refusal_names_can_be_met() {
    let (source, password) = (Checkpoint::new(), Password::from("sesame").with_cost(8, 1, 1));
    for options in [within(Budget::Bytes(100)), within(Budget::Bytes(100)).container(Container::Zip).password(password)]
    {
        let refusal = source.bake("out.frit", &options).unwrap_err().to_string();
        let smallest: u64 = refusal.split("has ").nth(1).and_then(|it| it.split(',').next()).unwrap().parse().unwrap();
        assert_fails(
            source.bake("out.frit", &options.clone().budget(Budget::Bytes(smallest - 1))),
            ErrorKind::Limit,
            "does not fit",
        );
        assert!(source.bake("out.frit", &options.budget(Budget::Bytes(smallest))).unwrap().1.file_size <= smallest);
    }
}

#[test]
fn a_budget_that_holds_the_source_loses_nothing() {
    let source = Checkpoint::new();
    let (out, report) = source.bake("out.frit", &within(Budget::Bits(40.0))).unwrap();
    assert!(report.fidelity.is_none() && !report.is_lossy());
    let (exact, _) = source.bake("exact.frit", &BakeOptions::default().skip([frit::Pass::Scales])).unwrap();
    assert_eq!(source.divergence(&out), source.divergence(&exact));
}

#[test]
fn a_looser_divergence_gives_a_smaller_file() {
    let source = Checkpoint::new();
    let [tight, loose] = [0.003, 0.05].map(|most| {
        let report = source.bake("out.frit", &within(Budget::MaxKl(most))).unwrap().1;
        assert!((most / 2.0..=most).contains(&loss(&report.fidelity)), "{:?}", report.fidelity);
        report.file_size
    });
    assert!(loose < tight);
}

#[test]
fn every_kind_of_layer_takes_a_budget() {
    for variant in Variant::ALL {
        let source = Checkpoint::of(variant);
        let [coarse, fine] = [10.0, 14.0]
            .map(|bits| source.divergence(&source.bake("out.frit", &within(Budget::Bits(bits))).unwrap().0));
        assert!(fine < coarse && fine < 0.02, "{variant:?}: {coarse} and {fine}");
    }
}

#[test]
fn a_calibration_text_counts_the_same_however_it_was_saved() {
    let clean = format!("{TEXT}\n").repeat(20);
    let source = Checkpoint::new().with("clean.txt", &clean).with("short.txt", "Hi.");
    let source = source.with("windows.txt", &format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    let bake = |name| source.bake("out.frit", &within(Budget::Bits(6.0)).calibrate([source.0.path().join(name)]));
    let [clean, windows] = ["clean.txt", "windows.txt"].map(|name| std::fs::read(bake(name).unwrap().0).unwrap());
    assert!(clean == windows);
    assert_fails(bake("short.txt"), ErrorKind::Input, "too short");
}

/// Its inputs have a loud channel, dead ones, and fewer degrees of freedom than channels. No unit of `never` fires.
#[test]
fn any_graph_is_calibrated_on_tensors_even_singular_ones() {
    let (folder, noise, graph) = (tempfile::tempdir().unwrap(), &mut Noise::new(5), Graph::new());
    let mut weight = |shape: [usize; 2]| graph.constant(noise.floats(&shape));
    let x = graph.input("x", DType::F32, dims!["batch", 100]);
    let (hidden, never) = (x.matmul(weight([100, 128])).relu(), (x.linear(weight([64, 100])) - 1e9).relu());
    graph.output("y", hidden.linear(weight([200, 128])) + never.linear(weight([200, 64])));

    let causes = noise.floats(&[400, 20]).to_f64();
    let gain = |channel: usize| [300.0, 0.0, 0.0].get(channel).copied().unwrap_or(1.0);
    let x = Tensor::from_f64(
        DType::F32,
        &[400, 100],
        (0..40_000).map(|at| causes[at / 100 * 20 + at % 20] * gain(at % 100)),
    );
    let (samples, out) = (folder.path().join("samples.safetensors"), folder.path().join("out.frit"));
    frit::tensors::write_safetensors(&samples, &[("x".into(), x)].into()).unwrap();

    let bake = |options: BakeOptions| frit::bake_graph(&graph, Vec::<(String, Tensor)>::new(), &out, &options);
    let plain = bake(BakeOptions::default().quant(Quant::Q4_0).calibrate([&samples])).unwrap();
    let within = |budget| BakeOptions::default().budget(budget);
    let fitted = bake(within(Budget::Bytes(plain.file_size)).calibrate([&samples])).unwrap();
    assert!(loss(&fitted.fidelity) < loss(&plain.fidelity) / 1.5, "{:?} and {:?}", fitted.fidelity, plain.fidelity);
    assert_fails(bake(within(Budget::Bits(6.0))), ErrorKind::Input, "file of inputs");
    assert_fails(bake(within(Budget::MaxKl(0.1))), ErrorKind::Input, "only a language model");
}

#[test]
fn the_figures_follow_their_definitions() {
    let source = Checkpoint::new();
    let (exact, rough) = (source.model(), source.open(ModelOptions::default().quant(Quant::Q4_0)));
    let ids: Vec<i64> = exact.tokenize(TEXT).unwrap().into_iter().map(i64::from).collect();
    let [p, q] = [&exact, &rough].map(|model| {
        let logits =
            model.run([("input_ids", Tensor::new(&[1, ids.len()], ids.clone()).unwrap())]).unwrap()["logits"].to_f64();
        let normalize =
            |row: &[f64]| Vec::from_iter(row.iter().map(|x| x - row.iter().map(|x| x.exp()).sum::<f64>().ln()));
        logits.chunks(logits.len() / ids.len()).take(ids.len() - 1).map(normalize).collect::<Vec<_>>()
    });
    let mean = |each: &dyn Fn(usize) -> f64| (0..p.len()).map(each).sum::<f64>() / p.len() as f64;
    let divergence = |at: usize| p[at].iter().zip(&q[at]).map(|(p, q)| p.exp() * (p - q)).sum::<f64>();
    let best = |row: &[f64]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let Fidelity::Language { tokens, mean_kl, p99_kl, top1_agreement, perplexity, .. } =
        rough.compare(&exact, TEXT, &CompareOptions::default()).unwrap()
    else {
        panic!("not a language model")
    };
    assert!(tokens as usize == p.len() && tokens < 100);
    for (found, wanted) in [
        (mean_kl, mean(&divergence)),
        (p99_kl, (0..p.len()).map(divergence).fold(0.0, f64::max)),
        (top1_agreement, mean(&|at| f64::from(best(&p[at]) == best(&q[at])))),
        (perplexity, mean(&|at| -q[at][ids[at + 1] as usize]).exp()),
    ] {
        assert!((found / wanted - 1.0).abs() < 1e-4, "{found} and {wanted}");
    }
}

#[test]
fn what_cannot_be_measured_is_refused_and_names_do_not_confuse_it() {
    let (folder, noise) = (tempfile::tempdir().unwrap(), &mut Noise::new(6));
    let (samples, out, weight) =
        (folder.path().join("in.safetensors"), folder.path().join("out.frit"), noise.floats(&[64, 64]));
    let mut bake = |rows: usize, sorts: bool| {
        let graph = Graph::new();
        let x = graph.input("x", DType::F32, [4, 64]);
        let first = x.linear(graph.constant(weight.clone())).relu();
        let last = first.linear(graph.constant(noise.floats(&[64, 64]))) + x * 100.0;
        if !sorts {
            graph.output("x", first);
        }
        graph.output("y", if sorts { last.argsort(false) } else { last });
        frit::tensors::write_safetensors(&samples, &[("x".into(), noise.floats(&[rows, 64]))].into()).unwrap();
        let options = BakeOptions::default().quant(Quant::Q8_0).calibrate([&samples]);
        frit::bake_graph(&graph, Vec::<(String, Tensor)>::new(), &out, &options)
    };
    assert!(loss(&bake(30, false).unwrap().fidelity) < 0.02);
    assert_fails(bake(3, false), ErrorKind::Input, "no whole run");
    assert_fails(bake(30, true), ErrorKind::Unsupported, "f32 outputs");
}
