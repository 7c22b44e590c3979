//! From data to a sealed file: trains a small convolutional network on MNIST, bakes it, seals it and runs it.
//!
//! ```sh
//! cargo run --release --example mnist -- FOLDER --password sesame
//! ```

mod digits;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use frit::{
    BakeOptions, DType, Graph, Model, ModelOptions, Reduction, Schedule, Tensor, Tensors, Trainer, TrainerOptions,
    Value, Window, dims,
};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::digits::{CLASSES, Digits, SIDE};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const BATCH: usize = 64;

/// Each layer's name, outputs and inputs. A convolution's inputs are its taps times its channels.
const LAYERS: [(&str, usize, usize); 3] =
    [("strokes", 16, 5 * 5), ("shapes", 32, 3 * 3 * 16), ("digits", CLASSES, 5 * 5 * 32)];

/// Trains a small convolutional network on MNIST, bakes it, seals it and runs it.
#[derive(Parser)]
struct Arguments {
    /// The folder with MNIST's four IDX files
    folder: PathBuf,
    /// Seals the file
    #[arg(long)]
    password: String,
    /// The file to write
    #[arg(short, long, default_value = "mnist.frit")]
    out: PathBuf,
    /// Trains weights that are -s, 0 or s, which the bake packs into two bits
    #[arg(long)]
    ternary: bool,
    /// How often to go through the training set
    #[arg(long, default_value_t = 4)]
    epochs: u16,
    /// Decides the first weights and the order of the digits
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many threads to train on [default: one for each core]
    #[arg(short, long)]
    threads: Option<usize>,
}

/// A graph from `images` to their `logits`, and with `labels` also to the `loss`.
fn network(is_ternary: bool, has_labels: bool) -> Graph {
    let graph = Graph::new();
    let [strokes, shapes, digits] = LAYERS.map(|(name, outputs, inputs)| {
        let weight = graph.param(&format!("{name}.weight"), DType::F32, [outputs, inputs]);
        let bias = graph.param(&format!("{name}.bias"), DType::F32, [outputs]);
        (if is_ternary { ternary(weight) } else { weight }, bias)
    });
    let square = |size, stride| vec![Window::new(size).stride(stride); 2];

    let x = graph.input("images", DType::U8, dims!["batch", SIDE, SIDE, 1]).cast(DType::F32) / 255.0;
    let x = (x.conv(strokes.0, &square(5, 2), 1) + strokes.1).relu();
    let x = (x.conv(shapes.0, &square(3, 1), 1).pool(Reduction::Max, &square(2, 2)) + shapes.1).relu();
    let logits = x.reshape(dims!["batch", -1]).linear(digits.0) + digits.1;
    graph.output("logits", logits);
    if has_labels {
        graph.output("loss", logits.cross_entropy(graph.input("labels", DType::I64, dims!["batch"])).mean(0));
    }
    graph
}

/// Rounds each row to `-s`, `0` and `s`. Gradients pass as if it had not, so small ones add up until a weight flips.
fn ternary(weight: Value<'_>) -> Value<'_> {
    let scale = weight.abs().mean(1) * 1.4;
    weight.straight_through((weight / scale).round().maximum(-1.0).minimum(1.0) * scale)
}

/// Weights of a size at which a ReLU layer keeps its input's variance, and biases of zero.
fn first_params(random: &mut impl Rng) -> Result<Tensors> {
    let mut params = Tensors::new();
    for (name, outputs, inputs) in LAYERS {
        let bound = (6.0 / inputs as f32).sqrt();
        let weights = (0..outputs * inputs).map(|_| random.random_range(-bound..bound)).collect();
        params.insert(format!("{name}.weight"), Tensor::new(&[outputs, inputs], weights)?);
        params.insert(format!("{name}.bias"), Tensor::vector(vec![0.0f32; outputs]));
    }
    Ok(params)
}

fn train(training: &Digits, test: &Digits, arguments: &Arguments) -> Result<Tensors> {
    let (mut random, mut order) = (ChaCha8Rng::seed_from_u64(arguments.seed), training.places());
    let steps = order.len().div_ceil(BATCH) as u64;
    let mut options = TrainerOptions::default()
        .learning_rate(0.005)
        .weight_decay(0.01)
        .schedule(Schedule::Cosine)
        .schedule_steps(steps * u64::from(arguments.epochs));
    options.threads = arguments.threads;
    let mut trainer = Trainer::new(&network(arguments.ternary, true), first_params(&mut random)?, &options)?;

    for epoch in 1..=arguments.epochs {
        let (began, mut losses) = (Instant::now(), 0.0);
        order.shuffle(&mut random);
        for batch in order.chunks(BATCH) {
            losses += trainer.step([("images", training.images(batch)?), ("labels", training.labels(batch))])?.loss;
        }
        let (seconds, loss) = (began.elapsed().as_secs_f32(), losses / steps as f32);
        let right = accuracy(test, |images, labels| trainer.evaluate([("images", images), ("labels", labels)]))?;
        println!("epoch {epoch}: {steps} steps in {seconds:.3} s, loss {loss:.4}, test accuracy {right:.2}%");
    }
    Ok(trainer.params()?)
}

/// The percentage of digits whose label has the greatest of the logits that `run` gives.
fn accuracy(digits: &Digits, mut run: impl FnMut(Tensor, Tensor) -> frit::Result<Tensors>) -> Result<f32> {
    let (places, mut right) = (digits.places(), 0);
    for batch in places.chunks(BATCH) {
        let labels = digits.labels(batch);
        let outputs = run(digits.images(batch)?, labels.clone())?;
        for (logits, &label) in outputs["logits"].values::<f32>()?.chunks(CLASSES).zip(labels.values::<i64>()?) {
            let guess = (0..CLASSES).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
            right += usize::from(guess == Some(label as usize));
        }
    }
    Ok(100.0 * right as f32 / places.len() as f32)
}

fn run(arguments: &Arguments) -> Result<()> {
    let (training, test) = (Digits::read(&arguments.folder, "train")?, Digits::read(&arguments.folder, "t10k")?);
    let params = train(&training, &test, arguments)?;

    let (out, password) = (&arguments.out, arguments.password.as_str());
    let sealing = BakeOptions::default().name("MNIST").password(password);
    let report = frit::bake_graph(&network(arguments.ternary, false), params, out, &sealing)?;
    println!("baked {} bytes of weights into {}", report.before.bytes, report.after.bytes);
    println!("sealed {}: {} bytes", out.display(), report.file_size);

    let model = Model::open(out, &ModelOptions::default().password(password))?;
    println!("opened it: test accuracy {:.2}%", accuracy(&test, |images, _| model.run([("images", images)]))?);
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
