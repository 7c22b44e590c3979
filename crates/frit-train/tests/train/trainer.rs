use frit_base::ErrorKind;
use frit_ir::{DType, Graph, Tensor, dims};
use frit_testing::{Noise, assert_close};
use frit_train::{Optimizer, Schedule, Trainer, TrainerOptions};

fn classifier(options: &TrainerOptions) -> Trainer {
    let (graph, noise) = (Graph::new(), &mut Noise::new(0));
    let (x, labels) = (graph.input("x", DType::F32, dims!["rows", 20]), graph.input("labels", DType::I64, ["rows"]));
    let shapes: [(&str, &[usize]); 3] = [("first.weight", &[70, 20]), ("first.bias", &[70]), ("last.weight", &[3, 70])];
    let [first, bias, last] = shapes.map(|(name, shape)| graph.param(name, DType::F32, shape.iter().copied()));
    let hidden = graph.scope("first", || (x.linear(first) + bias).gelu());
    graph.output("loss", graph.scope("last", || hidden.linear(last).cross_entropy(labels).mean(0)));
    graph.output("weight", graph.size("rows").cast(DType::F32));
    Trainer::new(&graph, shapes.map(|(name, shape)| (name, noise.floats(shape))), options).unwrap()
}

fn batch(rows: std::ops::Range<usize>) -> [(&'static str, Tensor); 2] {
    let x = rows.clone().flat_map(|row| Noise::new(row as u64).floats(&[20]).to_f64());
    let labels = rows.clone().map(|row| row as i64 % 3).collect();
    [("x", Tensor::from_f64(DType::F32, &[rows.len(), 20], x)), ("labels", Tensor::vector(labels))]
}

/// Where two steps take `w` from 1, for the loss `w * w`.
fn two_steps(options: TrainerOptions) -> f64 {
    let graph = Graph::new();
    let w = graph.param("w", DType::F32, dims![]);
    graph.output("loss", w * w);
    let mut trainer = Trainer::new(&graph, [("w", Tensor::scalar(1.0f32))], &options.learning_rate(0.1)).unwrap();
    (0..2).for_each(|_| assert!(trainer.step(frit_engine::Tensors::new()).unwrap().updated));
    trainer.params().unwrap()["w"].to_f64()[0]
}

#[test]
fn each_optimizer_takes_the_steps_of_its_definition() {
    let sgd = || TrainerOptions::default().optimizer(Optimizer::Sgd);
    let adam = |first: f64, second: f64| {
        let (mean, square) = (0.09 * first + 0.1 * second, 0.000999 * first * first + 0.001 * second * second);
        0.1 * (mean / 0.19) / (square / 0.001999).sqrt()
    };
    for (options, wanted) in [
        (sgd().momentum(0.0), 0.64),
        (sgd(), 0.8 - 0.1 * (1.8 + 1.6)),
        (sgd().momentum(0.0).weight_decay(1.0), 0.49),
        (sgd().momentum(0.0).clip(1.0), 0.8),
        (sgd().momentum(0.0).clip(0.0), 0.64),
        (sgd().momentum(0.0).warmup(2), 0.72),
        (sgd().momentum(0.0).schedule(Schedule::Cosine).schedule_steps(2), 0.72),
        (TrainerOptions::default().optimizer(Optimizer::Adam).weight_decay(1.0), 0.9 - adam(3.0, 2.7)),
        (TrainerOptions::default().weight_decay(1.0), 0.72 - adam(2.0, 1.6)),
    ] {
        let found = two_steps(options.clone());
        assert!((found - wanted).abs() < 1e-6, "{found}, not {wanted}, with {options:?}");
    }
}

#[test]
fn the_loss_falls_and_frozen_params_stay() {
    let mut trainer = classifier(&TrainerOptions::default().learning_rate(0.05).freeze(["*.bias"]));
    let (before, first) = (trainer.params().unwrap(), trainer.evaluate(batch(0..30)).unwrap());
    assert_eq!(trainer.step(batch(0..30)).unwrap().outputs, first);
    (0..60).for_each(|_| _ = trainer.step(batch(0..30)).unwrap());
    assert!(trainer.evaluate(batch(0..30)).unwrap()["loss"].to_f64()[0] < 0.01);
    let after = trainer.params().unwrap();
    assert_eq!(before.keys().filter(|&name| before[name] == after[name]).collect::<Vec<_>>(), ["first.bias"]);
}

#[test]
fn uneven_batches_accumulate_to_the_whole() {
    let options = TrainerOptions::default().optimizer(Optimizer::Sgd).learning_rate(0.1).clip(0.5);
    let (mut whole, mut parts) = (classifier(&options), classifier(&options.accumulate(3)));
    for _ in 0..3 {
        whole.step(batch(0..12)).unwrap();
        assert_eq!([0..1, 1..9, 9..12].map(|rows| parts.step(batch(rows)).unwrap().updated), [false, false, true]);
    }
    let (whole, parts) = (whole.params().unwrap(), parts.params().unwrap());
    whole.iter().for_each(|(name, value)| assert_close(&parts[name], value, 1e-6, name));
}

#[test]
fn threads_recomputing_and_resuming_change_no_bit() {
    let (options, folder) = (
        TrainerOptions::default().accumulate(2).warmup(2).schedule(Schedule::Cosine).schedule_steps(9),
        tempfile::tempdir().unwrap(),
    );
    let train = |trainer: &mut Trainer, steps: std::ops::Range<usize>| {
        steps.for_each(|step| _ = trainer.step(batch(step..150 + 2 * step)).unwrap());
        trainer.params().unwrap()
    };
    let wanted = train(&mut classifier(&options.clone().threads(1)), 0..10);
    let (mut stopped, mut resumed) = (classifier(&options.clone().threads(3)), classifier(&options.recompute(true)));
    train(&mut stopped, 0..5);
    stopped.save(folder.path().join("checkpoint")).unwrap();
    resumed.resume(folder.path().join("checkpoint")).unwrap();
    assert_eq!((train(&mut resumed, 5..10), resumed.updates()), (wanted, 5));

    let error = classifier(&TrainerOptions::default()).resume(folder.path().join("checkpoint")).unwrap_err();
    assert!(error.to_string().contains("of another run"), "{error}");
}

#[test]
fn a_step_that_fails_loses_nothing() {
    let options = TrainerOptions::default().weight_decay(0.1);
    let (mut calm, mut troubled) = (classifier(&options), classifier(&options));
    for _ in 0..3 {
        let [x, labels] = batch(0..1);
        let not_a_number = ("x", Tensor::from_f64(DType::F32, &[1, 20], [f64::NAN; 20]));
        assert_eq!(
            troubled.step([x.clone(), ("labels", Tensor::vector(vec![3i64]))]).unwrap_err().kind(),
            ErrorKind::Input
        );
        assert_eq!(troubled.step([not_a_number, labels]).unwrap_err().kind(), ErrorKind::Numeric);
        assert!(troubled.step([x]).unwrap_err().to_string().contains("'labels'"));
        assert_eq!(troubled.step(batch(0..8)).unwrap().loss, calm.step(batch(0..8)).unwrap().loss);
    }
    assert_eq!(troubled.params().unwrap(), calm.params().unwrap());
}

#[test]
fn mistakes_are_named() {
    let complaint = |output: &str, param: &str, options: TrainerOptions| {
        let graph = Graph::new();
        graph.output(output, graph.param("layer.weight", DType::F32, [1]).exp());
        Trainer::new(&graph, [(param, Tensor::vector(vec![0.0f32]))], &options).unwrap_err().to_string()
    };
    let usual = TrainerOptions::default;
    for (found, wanted) in [
        (complaint("cost", "layer.weight", usual()), "training needs a loss"),
        (complaint("loss", "weight", usual()), "'layer.weight' has no value"),
        (complaint("loss", "layer.weight", usual().freeze(["layer"])), "'*layer*' would"),
        (complaint("loss", "layer.weight", usual().train(["layer.wieght"])), "did you mean 'layer.weight'"),
        (complaint("loss", "layer.weight", usual().freeze(["*"])), "no param to train"),
        (complaint("loss", "layer.weight", usual().learning_rate(f64::NAN)), "the learning rate must be"),
    ] {
        assert!(found.contains(wanted), "{found}");
    }
}

#[test]
fn a_schedule_and_its_length_must_agree() {
    let options = TrainerOptions::default;
    for (options, cause) in [(options().schedule(Schedule::Cosine), "needs"), (options().schedule_steps(9), "takes no")]
    {
        let graph = Graph::new();
        graph.output("loss", graph.param("w", DType::F32, [1]).sum(0));
        let error = Trainer::new(&graph, [("w", Tensor::vector(vec![1.0f32]))], &options).unwrap_err();
        assert!(error.to_string().contains(&format!("{cause} schedule_steps")), "{error}");
    }
}
