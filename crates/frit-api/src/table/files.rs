//! The functions that make files of models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use frit::{
    BakeReport, Budget, ExportReport, Fidelity, Graph, ModelOptions, Target, Tensor, TrainOptions, TrainReport,
    Validation,
};
use frit_base::{Result, ensure, options};

use crate::macros::{offered, records, rows};

rows! { cx:
    /// The version of the library.
    Quick frit.version() -> &str = env!("CARGO_PKG_VERSION");
    /// Loads a shared library whose providers read models that frit does not know. It runs with the process's rights.
    Slow frit.load_plugin(path: PathBuf) -> () = frit::load_plugin(path)?;
    /// Merges a model's graph and weights into one optimized file, which opens at once.
    Long frit.bake(source: PathBuf, output: PathBuf, options: Baking) -> BakeReport =
        frit::bake(source, output, &options.resolved()?)?;
    /// Bakes a graph, with a value for each of its params.
    Long frit.bake_graph(graph: Graph, params: BTreeMap<String, Tensor>, output: PathBuf, options: Baking) -> BakeReport =
        frit::bake_graph(&graph, params, output, &options.resolved()?)?;
    /// Checks every byte of a `.frit` file.
    Long frit.verify(path: PathBuf, options: ModelOptions) -> () = frit::verify(path, &options)?;
    /// Trains a model on a file of chats, text or tensors, and writes the result. If cancelled, it leaves a checkpoint.
    Long frit.train(source: PathBuf, data: PathBuf, output: PathBuf, options: TrainOptions) -> TrainReport = {
        let report = frit::train(source, data, output, &options.cancel(cx.caller.canceller()))?;
        cx.caller.has_not_cancelled().map(|()| report)?
    };
    /// Writes a model for another runtime: `coreml`, `stablehlo` or `c`.
    Long frit.export_model(source: PathBuf, target: Target, output: PathBuf, options: Exporting) -> ExportReport = {
        let dims = options.dims.iter().flat_map(|(name, sizes)| sizes.iter().map(|&size| (name.clone(), size)));
        frit::export(source, target, output, &options.own.dims(dims))?
    };
}

type Dims = BTreeMap<String, Vec<usize>>;
type OwnBaking = frit::BakeOptions;
type OwnExporting = frit::ExportOptions;

options! {
    /// frit's options for a bake, with the budget as numbers.
    Baking {
        /// The rest.
        own: OwnBaking,
        /// Chooses each weight's encoding so that the file has at most this many bytes.
        size: Option<u64>,
        /// Chooses them for this many bits a weight.
        bits: Option<f64>,
        /// Chooses them for the smallest file whose KL divergence stays below this.
        max_kl: Option<f64>,
    }
}

options! {
    /// frit's options for an export, with the sizes as a map.
    Exporting {
        /// The rest.
        own: OwnExporting,
        /// The size, or the sizes, of each symbol in the inputs.
        dims: Dims,
    }
}

impl Baking {
    fn resolved(mut self) -> Result<frit::BakeOptions> {
        let budgets = [self.size.map(Budget::Bytes), self.bits.map(Budget::Bits), self.max_kl.map(Budget::MaxKl)];
        let mut budgets = budgets.into_iter().flatten();
        self.own.budget = budgets.next();
        ensure!(budgets.next().is_none(), Input, "give only one of the options 'size', 'bits' and 'max_kl'");
        Ok(self.own)
    }
}

offered! {
    /// How a model is baked.
    BakeOptions: Baking { size bits max_kl } within { own }
    /// Part of those.
    OwnBaking: OwnBaking {
        with profile skip quant calibrate calibration_tokens measure weights_policy container link_weights password
        source_password weights adapters base drop_prefixes name authors license threads
    } without { budget prefixes progress }

    /// How a model is exported.
    ExportOptions: Exporting { dims } within { own }
    /// Part of those.
    OwnExporting: OwnExporting { function precision parameters calibrate } within { model } without { dims }
}

/// A field of a [`Fidelity`], if it is of that kind.
macro_rules! figure {
    ($it:ident, $kind:ident.$field:ident) => {
        if let Fidelity::$kind { $field, .. } = $it { Some($field) } else { None }
    };
}

records! {
    /// What a bake did.
    BakeReport(it: BakeReport) {
        /// The bytes in the file.
        file_size: u64 = it.file_size,
        /// The bytes of weights in the source.
        bytes_before: u64 = it.before.bytes,
        /// Those in the result.
        bytes_after: u64 = it.after.bytes,
        /// What a lossy bake has lost.
        fidelity: Option<Fidelity> = it.fidelity,
    }

    /// How close a model is to its source. A language model has the first six figures, and any other the last two.
    Fidelity(it: Fidelity) {
        /// How many predictions of the next token were compared.
        tokens: Option<u64> = figure!(it, Language.tokens),
        /// Their mean Kullback-Leibler divergence from the source's, in nats.
        mean_kl: Option<f64> = figure!(it, Language.mean_kl),
        /// The divergence that 99 in 100 stay within.
        p99_kl: Option<f64> = figure!(it, Language.p99_kl),
        /// The share of them that find the same token likeliest as the source does.
        top1_agreement: Option<f64> = figure!(it, Language.top1_agreement),
        /// The model's perplexity on the text.
        perplexity: Option<f64> = figure!(it, Language.perplexity),
        /// The source's.
        source_perplexity: Option<f64> = figure!(it, Language.source_perplexity),
        /// How many runs were compared.
        runs: Option<u64> = figure!(it, Outputs.runs),
        /// The length of an output's error over that of the source's output, as a root mean square.
        relative_error: Option<f64> = figure!(it, Outputs.relative_error),
    }

    /// How a run of training went.
    TrainReport(it: TrainReport) {
        /// The loss of each update.
        losses: Vec<f32> = it.losses,
        /// The results on the examples that were held out.
        validation: Vec<Validation> = it.validation,
        /// How many examples it learnt from.
        examples: usize = it.examples,
        /// How many numbers it trained.
        parameters: u64 = it.parameters,
    }

    /// The result on the examples that are held out.
    Validation(it: Validation) {
        /// After how many updates.
        step: u64 = it.step,
        /// Their mean loss.
        loss: f64 = it.loss,
        /// The share that is classified rightly, if they have classes.
        accuracy: Option<f64> = it.accuracy,
    }

    /// What an export wrote.
    ExportReport(it: ExportReport) {
        /// Each file.
        files: Vec<PathBuf> = it.files.keys().cloned().collect(),
    }
}
