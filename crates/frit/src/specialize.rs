//! Running an ONNX model in which an input's value decides a rank or an axis.

use std::collections::VecDeque;
use std::sync::Arc;

use frit_bake::Recipe;
use frit_base::{Result, bail};
use frit_engine::Session;
use frit_import::graph;
use frit_import::onnx::{Case, Onnx, Stage};
use frit_ir::{Backend, Weights};

use crate::Tensors;

/// The most compiled functions that are kept. The one that was used longest ago makes room.
const MAX_KEPT: usize = 32;
/// The most values that one run may specialize the model for.
const MAX_QUESTIONS: usize = 256;

pub(crate) struct Specializer {
    model: Onnx,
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
    pub fn new(model: Onnx, recipe: Recipe, backend: Arc<dyn Backend>) -> Self {
        Self { model, recipe, backend, kept: VecDeque::new() }
    }

    /// Computes the values that decide the graph, one after another, and then runs that graph.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        let mut case = self.model.case_for(inputs);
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
        let stage = self.model.translate(case)?;
        let is_question = matches!(stage, Stage::Question(_));
        let (Stage::Whole(function) | Stage::Question(function)) = stage;
        let mut package = graph::package(function, Weights::new())?;
        self.recipe.apply(&mut package)?;
        let function = package.function(package.main_entry()?.function())?.clone();
        Ok(Compiled { case: case.clone(), is_question, session: Session::new(self.backend.clone(), function)? })
    }
}
