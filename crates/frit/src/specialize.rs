//! Running an ONNX model whose graph depends on its inputs, as when a value decides a rank or an axis.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::Arc;

use frit_bake::{Profile, Recipe};
use frit_base::{Error, Result, bail};
use frit_engine::Session;
use frit_import::graph;
use frit_import::onnx::{Case, Onnx, Source, Stage};
use frit_ir::{Backend, Weights};

use crate::{ModelOptions, Tensors};

/// The most compiled functions that are kept. The one that was used longest ago makes room.
const MAX_KEPT: usize = 32;
/// The most values that one run may specialize the model for.
const MAX_QUESTIONS: usize = 256;

pub(crate) struct Specializer {
    source: Source,
    /// Read at the first need.
    model: OnceCell<Result<Onnx>>,
    recipe: Recipe,
    backend: Arc<dyn Backend>,
    kept: VecDeque<Compiled>,
}

struct Compiled {
    case: Case,
    is_question: bool,
    session: Session,
}

impl Specializer {
    pub fn new(source: Source, backend: Arc<dyn Backend>, options: &ModelOptions) -> Self {
        let recipe = Recipe { profile: Profile::Exact, quant: options.quant.map(|quant| quant.0), ..Recipe::default() };
        Self { source, model: OnceCell::new(), recipe, backend, kept: VecDeque::new() }
    }

    fn model(&self) -> Result<&Onnx> {
        self.model.get_or_init(|| self.source.read()).as_ref().map_err(Error::clone)
    }

    /// Runs inputs that the usual graph has refused, if that may be because they belie the model's names for sizes.
    pub fn retry(&mut self, inputs: &Tensors, refusal: Error) -> Result<Tensors> {
        if self.model()?.case_for(inputs) == Case::default() { Err(refusal) } else { self.run(inputs) }
    }

    /// Computes the values that decide the graph, one after another, and then runs that graph.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        let mut case = self.model()?.case_for(inputs);
        for _ in 0..=MAX_QUESTIONS {
            let compiled = self.compiled(&case)?;
            let outputs = compiled.session.run(inputs)?;
            if !compiled.is_question {
                return Ok(outputs);
            }
            case.answers.extend(outputs);
        }
        bail!(Limit, "the model's graph depends on more than {MAX_QUESTIONS} values that only a run gives")
    }

    fn compiled(&mut self, case: &Case) -> Result<&mut Compiled> {
        let place = self.kept.iter().position(|kept| kept.case == *case);
        let compiled = place.and_then(|place| self.kept.remove(place)).map_or_else(|| self.compile(case), Ok)?;
        self.kept.truncate(MAX_KEPT - 1);
        self.kept.push_front(compiled);
        Ok(&mut self.kept[0])
    }

    fn compile(&self, case: &Case) -> Result<Compiled> {
        let stage = self.model()?.translate(case)?;
        let is_question = matches!(stage, Stage::Question(_));
        let (Stage::Whole(function) | Stage::Question(function)) = stage;
        let mut package = graph::package(function, Weights::new())?;
        self.recipe.apply(&mut package)?;
        let function = package.function(package.main_entry()?.function())?.clone();
        Ok(Compiled { case: case.clone(), is_question, session: Session::new(self.backend.clone(), function)? })
    }
}
